"""The folders, tools and variables that a cell sees, under either engine."""

import os
import shlex
import shutil
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path

from knowngood.binary.view import View
from knowngood.engines.protocol import Command, Engine, Mount
from knowngood.files import read_message, remove_tree, write_message, write_script
from knowngood.layers import base, compiler, system
from knowngood.layers.provision import python_executable
from knowngood.layers.spec import LayerSpec, Role
from knowngood.message_json import Message
from knowngood.messages import Interpreter
from knowngood.platforms import HOST
from knowngood.redaction import Secrets
from knowngood.resources import PROBES
from knowngood.versions import CompilerVersion

WORK, CUDA_HOME, LAYERS = "/work", "/usr/local/cuda", "/opt/knowngood"
REPORT = "out/report.json"
ONLY_STUBS = "driver"


class Workspace:
    """`folder` is the cell's scratch space. Methods that return text give paths as the cell sees them."""

    def __init__(
        self,
        engine: Engine,
        folder: Path,
        specs: Mapping[Role, LayerSpec],
        paths: Mapping[Role, Path],
        image: str | None,
        secrets: Secrets,
        with_own_packages: bool = False,  # of a Python of this machine. A torch of this machine brings them anyway
    ) -> None:
        self.engine, self.folder, self.specs, self.paths, self.image = engine, folder, specs, paths, image
        self.secrets, self._with_own_packages = secrets, with_own_packages
        self._mounts: dict[str, Mount] = {
            "work": Mount(folder, WORK, writable=True),
            "cuda_home": Mount(folder / "cuda", CUDA_HOME),
            "probes": Mount(PROBES, f"{LAYERS}/probes"),
        }
        for role, path in paths.items():
            if role == "base":
                self._mounts[role] = Mount(path / base.PREFIX, f"{LAYERS}/{role}")
            elif role != "image":
                self._mounts[role] = Mount(path, f"{LAYERS}/{role}")

    @property
    def set_aside(self) -> Path:
        """Where the build's folder goes once it has ended."""
        return self.folder.with_name("built")

    def add_mount(self, name: str, source: Path, writable: bool) -> str:
        self._mounts[name] = Mount(source, f"{LAYERS}/{name}", writable)
        return self.seen(name)

    def seen(self, name: str, *parts: str) -> str:
        """A path in a layer or another mount, as the cell sees it."""
        return os.path.normpath(os.path.join(self.engine.path_of(self._mounts[name]), *parts))

    def work(self, *parts: str) -> str:
        return self.seen("work", *parts)

    def _is_system(self, role: Role) -> bool:
        return role in self.specs and self.specs[role].origin == "system"

    @property
    def _own_python(self) -> Interpreter:
        """For a cell that uses a Python of this machine."""
        return system.describe_python(str(self.paths["python"]))

    @property
    def tool_python(self) -> str:
        """Runs the probes that need nothing of the cell's Python."""
        return self.seen("base", "bin/python3") if "base" in self.specs else sys.executable

    @property
    def bash(self) -> str:
        if "base" in self.specs:
            return self.seen("base", "bin/bash")
        return shutil.which("bash") or "bash"

    @property
    def python(self) -> str:
        return self.work("env/bin/python") if "python" in self.specs else self.tool_python

    @property
    def is_clang(self) -> bool:
        return CompilerVersion.parse(self.specs["compiler"].version).is_clang

    def compilers(self) -> tuple[str, str]:
        """The real C and C++ compilers."""
        if not self._is_system("compiler"):
            cc, cxx = ("clang", "clang++") if self.is_clang else ("gcc", "g++")
            return self.seen("compiler", compiler.TOOLS, cc), self.seen("compiler", compiler.TOOLS, cxx)
        path = self.paths["compiler"]
        return str(system.c_compiler_beside(path)), str(path)

    @property
    def cxx_runtime(self) -> str | None:
        return None if self._is_system("compiler") else self.seen("compiler", "lib/libstdc++.so.6")

    def library_folders(self, with_toolkit: bool = True) -> list[str]:
        """The toolkit's and the extra conda packages' libraries, which are searched last."""
        folders = [self.seen("cuda_home", "lib64") if with_toolkit else self.work(ONLY_STUBS)]
        if "conda" in self.specs:
            folders += [self.seen("conda", f"{HOST.cuda_target}/lib"), self.seen("conda", "lib")]
        return folders

    def reset(self) -> None:
        """Start from an empty folder, in which nothing that a build left can mislead a later stage."""
        remove_tree(self.folder)
        for name in ("home", "tmp", "out", "cuda/bin"):
            (self.folder / name).mkdir(parents=True)
        if "cuda" in self.specs:
            self._link_toolkit()
        if "python" in self.specs:
            self._make_environment()

    def _link_toolkit(self) -> None:
        """CUDA_HOME is a folder of links, so that a build can be given its own `bin/nvcc`."""
        toolkit = self.paths["cuda"]
        names = [entry.name for entry in toolkit.iterdir() if entry.name != "bin"]
        names += [f"bin/{entry.name}" for entry in (toolkit / "bin").iterdir()]
        for name in names:
            (self.folder / "cuda" / name).symlink_to(self.seen("cuda", name))
        (self.folder / ONLY_STUBS).mkdir()
        (self.folder / ONLY_STUBS / "stubs").symlink_to(self.seen("cuda", "lib64/stubs"))

    def sites(self) -> dict[str, Path]:
        """The folders of installed packages, as the cell sees them, each with its place on this machine."""
        roles: tuple[Role, ...] = ("built", "pip", "torch")
        sites = {}
        for role in roles:
            if role in self.specs and not self._is_system(role):
                sites[self.seen(role)] = self.paths[role]
        if self._is_system("torch") or self._with_own_packages:
            sites |= {folder: Path(folder) for folder in self._own_python.site}
        return sites

    def make_empty_environment(self, name: str) -> Path:
        """A virtual environment, written directly because that takes no time. Returns its folder of packages."""
        spec, env = self.specs["python"], self.folder / name
        real = python_executable(spec, Path(self.seen("python")))
        if self._is_system("python"):
            real = real.resolve()  # out of its own virtual environment
        site = env / f"lib/python{spec.version}/site-packages"
        site.mkdir(parents=True)
        (env / "bin").mkdir()
        for program in ("python", "python3", f"python{spec.version}"):
            (env / "bin" / program).symlink_to(real)
        (env / "pyvenv.cfg").write_text(f"home = {real.parent}\ninclude-system-site-packages = false\n")
        (site / "pip.pth").write_text("".join(self._bundled_pip()))
        return site

    def _make_environment(self) -> None:
        """The cell's own virtual environment, whose packages are the layers."""
        site, env = self.make_empty_environment("env"), self.folder / "env"
        shutil.copy(PROBES / "hooks.py", site / "_knowngood_hooks.py")
        lines = [f"import site; site.addsitedir({folder!a})" for folder in self.sites()]
        (site / "layers.pth").write_text("\n".join([*lines, "import _knowngood_hooks\n"]))
        for name in ("pip", "pip3"):
            write_script(env / "bin" / name, f'#!/bin/sh\nexec {shlex.quote(self.python)} -m pip "$@"\n')

    def _bundled_pip(self) -> list[str]:
        """Lines for a .pth file that make pip importable. Every Python carries it as a wheel, which runs as it is."""
        home, seen_home = self.paths["python"], self.seen("python")
        if self._is_system("python"):
            seen_home = self._own_python.home
            home = Path(seen_home)
        wheels = home.glob(f"lib/python{self.specs['python'].version}/ensurepip/_bundled/pip-*.whl")
        paths = [os.path.join(seen_home, wheel.relative_to(home)) for wheel in wheels]
        return [f"import sys; sys.path.append({path!a})\n" for path in paths]

    def variables(self) -> dict[str, str]:
        path = [self.work("env/bin"), self.work("shims"), self.seen("cuda_home", "bin")]
        if "compiler" in self.specs and not self._is_system("compiler"):
            path.append(self.seen("compiler", compiler.TOOLS))
        path += [self.seen(role, "bin") for role in ("built", "pip", "torch", "conda", "base") if role in self.specs]
        if self._is_system("python"):
            path.append(str(self.paths["python"].parent))
        if "base" not in self.specs:
            path.append(os.environ.get("PATH", os.defpath))
        elif self.image:
            path.append("/usr/local/bin:/usr/bin:/bin")
        variables = {
            "PATH": os.pathsep.join(path),
            "HOME": self.work("home"),
            "TMPDIR": self.work("tmp"),
            "USER": "knowngood",
            "LANG": "C.UTF-8",
            "PYTHONUNBUFFERED": "1",
            "PYTHONDONTWRITEBYTECODE": "1",  # on the host, nothing else keeps Python from writing into a layer
        }
        if "cuda" in self.specs:  # a setup.py that finds the variable runs its nvcc
            variables["CUDA_HOME"] = self.seen("cuda_home")
        return variables

    def command(self, argv: Sequence[str], env: Mapping[str, str], cwd: str, gpu: bool = False) -> Command:
        # The default image holds the base layer too, and a mount is faster to read than some storage drivers.
        mounts = list(self._mounts.values())
        return Command(argv, self.variables() | dict(env), cwd, mounts, self.paths.get("base"), self.image, gpu)

    def probe(self, script: str, job: object) -> list[str]:
        """The command line of a probe, whose report `read_report` then returns."""
        write_message(self.folder / "job.json", job)
        (self.folder / REPORT).unlink(missing_ok=True)
        return [self.python, self.seen("probes", script), self.work("job.json"), self.work(REPORT)]

    def read_report(self, kind: type[Message]) -> Message | None:
        return read_message(kind, self.folder / REPORT)

    def view(self) -> View:
        if self.engine.keeps_paths:
            return View()
        root = self.paths["image" if self.image else "base"]
        return View({"/": root} | {mount.target: mount.source for mount in self._mounts.values()})

    def aliases(self) -> dict[str, str]:
        """Each folder of this machine with its name in a container, longest first."""
        pairs = [
            (str(mount.source), mount.target) for name, mount in self._mounts.items() if not self._is_the_machines(name)
        ]
        return dict(sorted(pairs, key=lambda pair: -len(pair[0])))

    def _is_the_machines(self, name: str) -> bool:
        return any(role == name and not spec.is_cached for role, spec in self.specs.items())

    def without_machine_paths(self, text: str) -> str:
        for path, name in self.aliases().items():
            text = text.replace(path, name)
        return text
