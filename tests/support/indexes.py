"""Small wheels that stand in for torch's."""

import yaml

from support import servers


def torch_wheel(version, python="312", **more):
    return servers.wheel("torch", version, tag=f"cp{python}-cp{python}-manylinux_2_28_x86_64", **more)


def importable_torch(version, cuda, **more):
    code = f"import types; __version__ = '{version}'; cuda = version = types.SimpleNamespace(cuda='{cuda}')"
    return torch_wheel(version.replace(".01", ".1"), files={"torch/__init__.py": code}, **more)


def locked(project):
    return yaml.safe_load(project.lock.read_text())["profiles"]["(default)"]


def locked_packages(project, role):
    layers = yaml.safe_load(project.lock.read_text())["layers"]
    names = [name for question, name in locked(project).items() if question.startswith("layer ")]
    return {p["name"]: p for name in names if layers[name]["role"] == role for p in layers[name]["packages"]}
