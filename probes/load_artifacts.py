"""Load each artifact as a user's machine would, each in a process of its own."""

from __future__ import annotations

import contextlib
import ctypes
import faulthandler
import functools
import glob
import importlib
import itertools
import os
import re
import signal
import site
import subprocess
import sys
import tempfile
import traceback
from typing import Callable, Sequence

from initialisation import initialise, was_tried, watch_initialisations
from jobs import exit_at_once, import_torch, read_job, read_message, signal_name, write_message, write_report
from messages import Failure, Load, Loadable, LoadJob, LoadReport
from torch_names import modules_that_torch_may_fail

_NOT_FOUND = re.compile(r"([\w.+-]+\.so[\w.]*)(?:: cannot open shared object file| => not found)")
_LOADER_PROBLEM = re.compile(r"=> not found|' not found|undefined symbol: |error while loading|not defined in file")
_START_ONLY = "libknowngood-start-only.so"
_CXX_RUNTIME = "libstdc++.so.6"
_DRIVER_STUBS = {"libcuda.so.1": "libcuda.so", "libnvidia-ml.so.1": "libnvidia-ml.so"}
# An operator library may have an init function only to satisfy the linker, and a variant repeats another's types.
_NOT_FOR_IMPORT = re.compile(r"initialization of \S+ failed without raising|is already registered")
_LACKED_BY_TORCH = re.compile(r"(Attribute|Import|ModuleNotFound)Error: .*'torch[.']")
_MOST_SUSPECTS = 8


def _mapped_files() -> list[str]:
    with open("/proc/self/maps", errors="surrogateescape") as stream:
        paths = (line.rstrip("\n").split(None, 5)[-1] for line in stream)
        return list(dict.fromkeys(path for path in paths if path.startswith("/")))


def _failure(error: BaseException) -> Failure:
    """Describe the exception that is being handled, and print its traceback to the log."""
    traceback.print_exc()
    text = "".join(traceback.format_exception_only(type(error), error)).strip()
    if isinstance(error, OSError) and isinstance(error.__cause__, OSError):  # newer torches wrap the loader's error
        text += f": {error.__cause__}"
    if not isinstance(error, ModuleNotFoundError) or not error.name:
        return Failure(text)
    if error.name in sys.modules and sys.modules[error.name] is None:  # one that we hid
        text = f"ModuleNotFoundError: No module named {error.name!r}"
    # A namespace such as `nvidia` has no file, and any package can add to it.
    parent = sys.modules.get(error.name.rpartition(".")[0])
    return Failure(text, missing_module=error.name, in_installed_package=bool(getattr(parent, "__file__", None)))


def _in_child(action: Callable[[Load], Load], blank: Load, timeout: int) -> Load:
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "load.json")
        sys.stdout.flush()
        child = os.fork()
        if child == 0:
            signal.alarm(timeout)
            try:
                load = action(blank)
            except BaseException as error:
                load = blank._replace(error=_failure(error))
            write_message(path, load)
            exit_at_once()
        status = os.waitpid(child, 0)[1]
        if os.WIFSIGNALED(status):
            number = os.WTERMSIG(status)
            return blank._replace(error=Failure(f"the process died of {signal_name(number)}", number))
        if not os.path.exists(path):
            return blank._replace(error=Failure("the process exited while it was loading"))
        return read_message(Load, path)


def _import_package(name: str, load: Load) -> Load:
    try:
        importlib.import_module(name)
    except Exception as error:
        return load._replace(package=name, package_error=_failure(error))
    return load


def _load_module(path: str, name: str, load: Load) -> Load:
    """Import a compiled module through its package, or by its path if the package does not import."""
    parent = name.rpartition(".")[0]
    if parent:
        load = _import_package(parent, load)
    else:
        sys.path.insert(0, os.path.dirname(path))
    try:
        if not (load.package_error or was_tried(path)):
            importlib.import_module(name)
        # Also where the import found a namesake. A package that failed on this very module has told its error.
        if not (load.package_error and os.path.realpath(path) in _mapped_files()):
            initialise(path, name)
    except Exception as error:
        return load._replace(error=_failure(error))
    return load


def _start_module(module: Loadable, load: Load) -> Load:
    initialise(module.path, module.module)
    return load


def _failure_of_module(module: Loadable, timeout: int) -> Failure | None:
    """Its package is imported. The path goes first, since the packages on the way to it may take long."""
    blank = Load(module.path, module.kind)
    failure = _in_child(functools.partial(_start_module, module), blank, timeout).error
    if failure and not was_tried(module.path):
        by_name = _in_child(functools.partial(_load_module, module.path, module.module), blank, timeout)
        if not (by_name.error or by_name.package_error):
            return None
    return None if failure and _NOT_FOR_IMPORT.search(failure.text) else failure


def _with_its_modules(modules: Sequence[Loadable], timeout: int, load: Load) -> Load:
    """A package fails if its import hid that a module did not start, or if none of its modules does."""
    failures = {module: failure for module in modules if (failure := _failure_of_module(module, timeout))}
    unusable = {}
    for module, failure in failures.items():
        if _NOT_FOUND.search(failure.text):
            continue  # its package may open that library first. The module's links are judged by themselves
        lacks_a_package = failure.missing_module and not failure.in_installed_package
        if not lacks_a_package and (was_tried(module.path) or len(failures) == len(modules)):
            return load._replace(error=failure)
        unusable[module.module] = failure
    return load._replace(unusable=unusable)


def _with_modules_that_torch_fails(package: str, timeout: int, load: Load) -> Load:
    signal.alarm(timeout)  # the package has imported, and must not fail for the time that this takes
    unusable, timeout = dict(load.unusable), timeout // (2 * _MOST_SUSPECTS)
    for module in itertools.islice(modules_that_torch_may_fail(package), _MOST_SUSPECTS):
        failure = _in_child(functools.partial(_import_package, module), Load(module, "package"), timeout).package_error
        if failure and _LACKED_BY_TORCH.match(failure.text):
            unusable[module] = failure
    return load._replace(unusable=unusable)


def _load(target: Loadable, job: LoadJob, first_import: str | None, load: Load) -> Load:
    # A library that was supplied later is needed by one that was supplied earlier.
    for library in reversed(list(load.supplied.values())):
        ctypes.CDLL(library)
    if first_import:
        _import_package(first_import, load)
    if target.kind == "package":
        load = _import_package(target.path, load)
        if load.package_error:
            return load
        load = _with_its_modules(job.compiled_modules.get(target.path, ()), job.timeout, load)
        if target.path in job.searched and not load.error:
            return _with_modules_that_torch_fails(target.path, job.timeout, load)
        return load
    path = os.path.join(job.site, target.path)
    if target.kind == "module":
        load = _load_module(path, target.module, load)
    elif job.has_torch and target.kind == "library":
        sys.modules["torch"].ops.load_library(path)
    else:
        ctypes.CDLL(path)
    if not load.error and os.path.realpath(path) not in _mapped_files():
        raise ImportError(f"{target.path} was not loaded from the installed copy")
    return load


def _run_program(argv: list[str], env: dict[str, str], timeout: int) -> tuple[int, str]:
    done = subprocess.run(
        argv, env={**os.environ, **env}, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
        preexec_fn=lambda: signal.alarm(timeout), text=True, errors="replace",
    )  # fmt: skip
    print(done.stdout)
    return done.returncode, done.stdout


def _start_program(job: LoadJob, runtime: dict[str, str], load: Load) -> Failure | None:
    """Bind every symbol, as `ldd -r` does. Then really start it, and end it where its `main` would begin."""
    path = os.path.join(job.site, load.path)
    os.chmod(path, 0o755)  # a wheel's scripts get this only from the installer
    with tempfile.TemporaryDirectory() as folder:
        # LD_PRELOAD can't hold a path with a space, so that library is found by its name too.
        for soname, library in {**runtime, **load.supplied, _START_ONLY: job.start_only}.items():
            os.symlink(library, os.path.join(folder, soname))
        env = {"LD_BIND_NOW": "1", "LD_LIBRARY_PATH": folder}
        tracing = {"LD_TRACE_LOADED_OBJECTS": "1", "LD_WARN": "1"}
        traced = _run_program([job.loader, path], {**env, **tracing}, job.timeout)[1]
        if problems := [line.strip() for line in traced.splitlines() if _LOADER_PROBLEM.search(line)]:
            return Failure("\n".join(problems))
        starting = {"LD_PRELOAD": _START_ONLY, "ASAN_OPTIONS": "verify_asan_link_order=0"}
        try:
            status, output = _run_program([path], {**env, **starting}, job.timeout)
        except OSError as error:
            return Failure(f"{load.path}: {error.strerror}", lacks_its_loader=isinstance(error, FileNotFoundError))
    if status < 0:
        return Failure(f"{output[-2000:]}the process died of {signal_name(-status)} before `main`", -status)
    if status:
        return Failure(f"{output[-2000:]}the process exited with status {status} before `main`")
    return None


def _find_in_last_folders(soname: str, job: LoadJob) -> str | None:
    name = soname
    if soname in _DRIVER_STUBS:
        name = os.path.join("stubs", _DRIVER_STUBS[soname])
    for folder in job.last_folders:
        if os.path.isfile(os.path.join(folder, name)):
            return os.path.join(folder, name)
    return None


def _libraries_to_supply(load: Load, job: LoadJob) -> dict[str, str]:
    """By soname, the libraries that the load's errors miss and that the job's folders have."""
    if load.kind == "package" and not job.helps_packages:
        return {}
    errors = "\n".join(failure.text for failure in (load.package_error, load.error) if failure)
    libraries = {}
    for soname in _NOT_FOUND.findall(errors):
        path = _find_in_last_folders(soname, job)
        if path and soname not in load.supplied:
            libraries[soname] = path
    return libraries


def _observe(target: Loadable, job: LoadJob, runtime: dict[str, str]) -> Load:
    """A library that the ordinary search does not find is supplied, and the load tried again."""
    supplied: dict[str, str] = {}

    def attempt(first_import: str | None = None) -> Load:
        blank = Load(target.path, target.kind, supplied=dict(supplied))
        if target.kind == "executable":
            return blank._replace(error=_start_program(job, runtime, blank))
        return _in_child(functools.partial(_load, target, job, first_import), blank, job.timeout)

    print(f"--- loading {target.path}")
    load = attempt()
    while more := _libraries_to_supply(load, job):
        supplied.update(more)
        load = attempt()
    package = target.path.partition("/")[0]
    if load.error and target.kind == "library" and Loadable(package, "package") in job.targets:
        second = attempt(first_import=package)  # its package may load what it needs first
        if not second.error:
            return second
    return load


def _newest_glibcxx(path: str) -> int:
    with open(path, "rb") as stream:
        return max(map(int, re.findall(rb"GLIBCXX_3\.4\.(\d+)", stream.read(8 << 20))), default=0)


def _newer_runtime(offered: str | None) -> dict[str, str]:
    """The compiler's libstdc++, where it is newer than the one that the loader would find."""
    if not offered or not os.path.isfile(offered):
        return {}

    def find_usual(load: Load) -> Load:
        with contextlib.suppress(OSError):
            ctypes.CDLL(_CXX_RUNTIME)
        return load._replace(path=next((path for path in _mapped_files() if "libstdc++" in path), ""))

    usual = _in_child(find_usual, Load("", "library"), 60).path
    if usual and _newest_glibcxx(usual) >= _newest_glibcxx(offered):
        return {}
    return {_CXX_RUNTIME: offered}


def _always_bind_now() -> None:
    """Lazy binding would hide a missing function until its first call."""
    set_flags = sys.setdlopenflags
    setattr(sys, "setdlopenflags", lambda flags: set_flags(flags & ~os.RTLD_LAZY | os.RTLD_NOW))  # noqa: B010
    sys.setdlopenflags(sys.getdlopenflags())


def observe(job: LoadJob) -> LoadReport:
    runtime = _newer_runtime(job.cxx_runtime)
    try:
        for library in runtime.values():
            ctypes.CDLL(library)
        if job.has_torch:
            import_torch()
    except Exception as error:
        return LoadReport(broken_tools=_failure(error).text)
    loaded = [path for path in _mapped_files() if ".so" in os.path.basename(path)]
    _always_bind_now()
    watch_initialisations()
    for name in job.hidden:
        sys.modules[name] = None  # type: ignore[assignment]
    sys.path.insert(0, job.site)
    if glob.glob(os.path.join(glob.escape(job.site), "*.dist-info")):  # an installed wheel's .pth files count
        site.addsitedir(job.site)
    return LoadReport(None, runtime, loaded, [_observe(target, job, runtime) for target in job.targets])


if __name__ == "__main__":
    faulthandler.enable()
    write_report(observe(read_job(LoadJob)))
    exit_at_once()
