"""Run a project's build, of any kind, and report how it ended."""

from __future__ import annotations

import functools
import importlib
import os
import shutil
import signal
import subprocess
import sys
import traceback
from typing import Any, Sequence

import keep_going
from backend import config_settings, load_backend
from build_messages import BuildJob, BuildReport, JitSettings, SourceFiles
from every_core import EveryCore
from jobs import exit_at_once, import_torch, read_job, write_message, write_report

HERE = os.path.dirname(os.path.abspath(__file__))


def list_setuptools_sources(file_list: str) -> None:
    """Have setuptools write the extensions' sources to a file. They are known only once setup.py has run."""
    build_ext = importlib.import_module("setuptools.command.build_ext").build_ext
    run = build_ext.run

    def list_then_run(command: Any) -> None:
        sources: list[str] = []
        for extension in command.extensions or []:
            sources += [os.path.relpath(str(source)) for source in extension.sources]
        write_message(file_list, SourceFiles(sources))
        run(command)

    build_ext.run = list_then_run


def _run_load(jit: JitSettings) -> None:
    from torch.utils import cpp_extension

    if jit.run:
        exec(compile(jit.run, "<build.jit.run>", "exec"), {"__name__": "__main__"})
        return
    cpp_extension.load(
        jit.name,
        jit.sources,
        extra_cflags=jit.cflags,
        extra_cuda_cflags=jit.cuda_cflags,
        extra_ldflags=jit.ldflags,
        extra_include_paths=jit.include_paths,
        verbose=True,
    )


def build_jit(loads: Sequence[JitSettings], products: str) -> None:
    from unittest import mock

    from torch.utils import cpp_extension

    import_library = cpp_extension._import_module_from_library
    only_built = {jit.name for jit in loads if jit.sources}

    def keep_then_import(name: str, folder: str, *arguments: Any) -> Any:
        shutil.copy(os.path.join(folder, name + ".so"), products)
        if name in only_built:
            return None
        try:
            return import_library(name, folder, *arguments)
        except (ImportError, OSError):  # the later stages report it, and the project's other load() calls still run
            return mock.MagicMock()

    cpp_extension._import_module_from_library = keep_then_import
    sys.path[:0] = [os.getcwd(), os.path.abspath("src")]
    keep_going.run_all(functools.partial(_run_load, jit) for jit in loads)


def _build(job: BuildJob) -> None:
    recipe = job.recipe
    keep_going.in_ninja(job.shims)
    if recipe.wheel:
        if recipe.wheel.backend.startswith("setuptools."):
            list_setuptools_sources(job.file_list)
            EveryCore(job.jobs).install()
        load_backend(recipe.wheel).build_wheel(job.products, config_settings(recipe.wheel))
    elif recipe.jit:
        sources: list[str] = []
        for jit in recipe.jit:
            sources += jit.sources or []
        write_message(job.file_list, SourceFiles(sources))
        build_jit(recipe.jit, job.products)
    elif recipe.command:
        raise SystemExit(subprocess.call(["bash", "-ec", recipe.command]))


def _status_of_building(job: BuildJob) -> int:
    try:
        _build(job)
    except SystemExit as ending:
        if not ending.code:
            return 0
        if not isinstance(ending.code, int):
            print(ending.code, file=sys.stderr)
            return 1
        if ending.code < 0:
            return 128 - ending.code  # a signal, as a shell gives it
        return ending.code % 256 or 1  # an exit status has 8 bits, and 256 must not become success
    except Exception:
        traceback.print_exc()
        return 1
    return 0


def _banner(tool: str, *arguments: str) -> str:
    return subprocess.run([tool, *arguments], stdout=subprocess.PIPE, check=True, text=True).stdout


def _observe_tools(job: BuildJob) -> BuildReport:
    """Nothing of the project has run yet."""
    report = BuildReport(
        nvcc=_banner(job.nvcc, "--version"),
        compiler=_banner(job.cxx, "-dM", "-E", "-x", "c++", os.devnull),
        python="{}.{}.{}".format(*sys.version_info),
        glibc=(os.confstr("CS_GNU_LIBC_VERSION") or "").rpartition(" ")[2],
    )
    sources = [os.path.join(HERE, name) for name in ("launches.c", "guard.c", "start_only.c")]
    command = [job.cc, "-shared", "-fPIC", "-O1", *sources, "-ldl", "-pthread", "-o", job.recorder]
    with subprocess.Popen(command) as compiling:
        if job.has_torch:
            torch = import_torch()
            report = report._replace(torch=str(torch.__version__), torch_cuda=torch.version.cuda)
    if compiling.returncode:
        raise subprocess.CalledProcessError(compiling.returncode, command)
    return report


def _supervise(job: BuildJob, report: BuildReport) -> BuildReport:
    """The build runs in a child, so that its crash is still reported."""
    child = os.fork()
    if child == 0:
        sys.argv[:] = ["setup.py"]
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # so that it shows as a signal, and not as an exception
        exit_at_once(_status_of_building(job))
    status = os.waitpid(child, 0)[1]
    if os.WIFSIGNALED(status):
        return report._replace(signal=os.WTERMSIG(status))
    return report._replace(succeeded=status == 0, status=os.WEXITSTATUS(status))


def main() -> None:
    job = read_job(BuildJob)
    try:
        report = _observe_tools(job)
    except Exception as error:
        traceback.print_exc()
        write_report(BuildReport(broken_tools=f"{type(error).__name__}: {error}"))
    else:
        write_report(report)  # so that a build that is killed still has its versions
        write_report(_supervise(job, report))
    exit_at_once()


if __name__ == "__main__":
    main()
