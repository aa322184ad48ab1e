"""`knowngood install`, and the environments and sources that it is tried on."""

import json
import os
import subprocess
import sys

from support import servers
from support.project import knowngood

# A CUDA file that is a Python module by itself. With none of torch's headers, it compiles in a second.
MODULE = """
#include <Python.h>
__global__ void twice(float* x) { x[threadIdx.x] *= 2; }
static PyObject* go(PyObject*, PyObject*) { twice<<<1, 1>>>(nullptr); Py_RETURN_NONE; }
static PyMethodDef methods[] = {{"go", go, METH_NOARGS, ""}, {nullptr}};
static PyModuleDef def = {PyModuleDef_HEAD_INIT, "NAME", nullptr, -1, methods};
PyMODINIT_FUNC PyInit_NAME() { return PyModule_Create(&def); }
"""


def module(name):
    return MODULE.replace("NAME", name)


def setup_py(name, extension, before="", arguments="", sources='["k.cu"]'):
    return f"""import os
from setuptools import find_packages, setup
from torch.utils.cpp_extension import BuildExtension, CUDAExtension
modules = [CUDAExtension("{extension}", {sources}, include_dirs=[os.path.abspath("include")])]
{before}
setup(name="{name}", version="1.0", ext_modules=modules, cmdclass={{"build_ext": BuildExtension}}, {arguments})
"""


def sdist(name, version, files, metadata=""):
    info = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{metadata}"
    members = {f"{name}-{version}/{path}": text.encode() for path, text in (files | {"PKG-INFO": info}).items()}
    return f"{name}-{version}.tar.gz", servers.tar_of(members, "w:gz")


def install(env, *arguments, variables=None, status=0, cwd=None):
    """Its JSON, with the packages by name, and what it said as `said`."""
    done = knowngood("install", "--env", env, "--json", *arguments, env=variables, status=status, cwd=cwd)
    answer = json.loads(done.stdout or '{"packages": []}')
    return answer | {
        "packages": {each["name"]: each for each in answer["packages"]},
        "said": " ".join(done.stderr.split()),
    }


def versions(answer):
    return {name: package["version"] for name, package in answer["packages"].items()}


def contents(folder):
    """Every name under a folder with what it holds. Links are not followed."""
    found = {}
    for parent, folders, names in os.walk(folder):
        for path in (os.path.join(parent, name) for name in [*folders, *names]):
            if os.path.islink(path):
                found[path] = os.readlink(path)
            elif os.path.isfile(path):
                with open(path, "rb") as stream:
                    found[path] = stream.read()
            else:
                found[path] = None
    return found


def printed_by(env, code, cwd="/"):
    done = subprocess.run([env / "bin/python", "-B", "-c", code], cwd=cwd, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def plain_env(folder):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", folder], check=True)
    return folder
