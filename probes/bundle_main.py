"""Verify a bundle's cells on this machine's GPU. It needs Python and torch, and no network.

python3 bundle.pyz [--out kernel-results.json]
"""

from __future__ import annotations

import argparse
import hashlib
import json
import os
import platform
import re
import subprocess
import sys
import tempfile
import time
import zipfile

from describe_python import describe
from jobs import read_message, write_message
from message_json import Message, decode, encode
from messages import (
    BundledCell,
    BundleResults,
    Interpreter,
    KernelJob,
    KernelPaths,
    KernelReport,
    KernelResult,
    Left,
    LoadReport,
    Manifest,
)
from placeholders import filled, hidden, variables_in, with_each_text

_LOG_TAIL = 64 << 10


def _canonical(package: str) -> str:
    return re.sub(r"[-_.]+", "-", package).lower()


def _has_torch_of(cell: BundledCell, machine: Interpreter) -> bool:
    if machine.torch == cell.torch:
        return True
    # Some wheels have no +cu label in their version, and say their CUDA apart from it.
    return (machine.torch, machine.torch_cuda) == (str(cell.torch).partition("+")[0], cell.torch_cuda)


def _mismatch(cell: BundledCell, machine: Interpreter) -> str | None:
    """Why this machine can't run the cell."""
    built_for = "aarch64" if "aarch64" in cell.load.loader else "x86_64"
    if built_for != platform.machine():
        return f"it was built for {built_for}, and this machine is {platform.machine()}"
    if cell.torch and not _has_torch_of(cell, machine):
        return f"it needs torch {cell.torch}, and this machine has {machine.torch or 'none'}"
    if cell.python and cell.python != machine.version:
        return f"it needs Python {cell.python}, and this is {machine.version}"
    absent = set(map(_canonical, cell.requires)) - set(map(_canonical, machine.packages))
    if absent:
        return f"it needs the package {min(absent)}"
    unset = [name for name in variables_in(encode(cell.kernels)) if name not in os.environ]
    if unset:
        return f"it needs the variable {unset[0]}, whose value a bundle does not hold"
    return None


def _unpack(bundle: zipfile.ZipFile, cell: BundledCell, machine: Interpreter, folder: str) -> None:
    at_hand = set(map(_canonical, machine.packages))
    unneeded: set[str] = set()  # the machine's own copy of a package is used where it has one
    for package in at_hand.intersection(cell.spares):
        unneeded.update(cell.spares[package])
    for name, (sha256, mode) in cell.files.items():
        if name in unneeded:
            continue
        path = os.path.normpath(os.path.join(folder, name))
        content = bundle.read(f"files/{sha256}")
        if not path.startswith(folder + os.sep) or hashlib.sha256(content).hexdigest() != sha256:
            raise SystemExit(f"error: the bundle is damaged at {name}")
        os.makedirs(os.path.dirname(path), exist_ok=True)
        with open(path, "wb") as stream:
            stream.write(content)
        os.chmod(path, int(mode, 8))
    for name in bundle.namelist():
        if name.endswith(".py"):  # the cells' files are named by their hashes
            bundle.extract(name, os.path.join(folder, "probes"))


def _with_dependencies(folder: str) -> dict[str, str]:
    """The variables under which the packages that came in the bundle are found first."""
    env, packages = dict(os.environ), os.path.join(folder, "dependencies")
    for variable, first in (("PYTHONPATH", packages), ("PATH", os.path.join(packages, "bin"))):
        if os.path.isdir(first):
            env[variable] = os.pathsep.join(filter(None, [first, env.get(variable)]))
    return env


def _probe(script: str, job: object, kind: type[Message], folder: str) -> Message | None:
    job_path, report = os.path.join(folder, "job.json"), os.path.join(folder, script + ".json")
    write_message(job_path, job)
    with open(os.path.join(folder, "log"), "ab") as log:
        argv = [sys.executable, os.path.join(folder, "probes", script), job_path, report]
        subprocess.call(
            argv, cwd=folder, env=_with_dependencies(folder), stdin=subprocess.DEVNULL, stdout=log, stderr=log
        )
    return read_message(kind, report) if os.path.exists(report) else None


def _observe(cell: BundledCell, folder: str) -> KernelReport:
    def at(name: str) -> str:
        return os.path.normpath(os.path.join(folder, name))

    toolkit = os.environ.get("CUDA_HOME", "/usr/local/cuda")
    toolkit_folders = [os.path.join(toolkit, "lib64"), os.path.join(toolkit, "extras/CUPTI/lib64")]
    load_job = cell.load._replace(
        site=at(cell.load.site),
        last_folders=[*map(at, cell.load.last_folders), *toolkit_folders],
        cxx_runtime=at("runtime/libstdc++.so.6"),
        start_only=at("launches.so"),
    )
    loaded = _probe("load_artifacts.py", load_job, LoadReport, folder)
    if not loaded or loaded.broken_tools:
        return KernelReport(obstacle="torch does not import on the GPU machine")
    # This only saves running tests that can't pass. What the loads mean is decided by `knowngood merge`.
    if any(load.error for load in loaded.loads):
        return KernelReport(loads=loaded.loads)

    libraries = dict(loaded.runtime)
    for load in loaded.loads:
        libraries.update((name, path) for name, path in load.supplied.items() if "/stubs/" not in path)
    os.makedirs(at(cell.folder), exist_ok=True)
    places = KernelPaths(load_job.site, at(cell.folder), at("launches.so"), libraries, toolkit_folders)
    job = decode(KernelJob, filled(encode(cell.kernels)))
    report = _probe("run_kernels.py", job._replace(places=places), KernelReport, folder)
    if not report:
        return KernelReport(obstacle="the test runner died on the GPU machine")
    return report._replace(loads=loaded.loads)


def _verify(bundle: zipfile.ZipFile, cell: BundledCell, machine: Interpreter) -> KernelResult:
    with tempfile.TemporaryDirectory() as scratch:
        folder = os.path.realpath(scratch)
        _unpack(bundle, cell, machine, folder)
        report = _observe(cell, folder)
        with open(os.path.join(folder, "log"), errors="replace") as stream:
            log = stream.read()
    tested_at = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    secrets = variables_in(encode(cell.kernels))

    def presentable(text: str) -> str:
        return hidden(text.replace(folder, "/work"), secrets)  # paths read as they would in a cell

    report = decode(KernelReport, with_each_text(encode(report), presentable))
    log = presentable(log)[-_LOG_TAIL:]  # cut last, since half of a secret would not be found
    return KernelResult(cell.id, cell.fingerprint, cell.artifacts, tested_at, report, log, cell.code)


def _require_own_results(path: str, manifest: Manifest) -> None:
    """Only this project's earlier results are replaced."""
    if not os.path.lexists(path):
        return
    try:
        earlier = read_message(BundleResults, path)
    except (OSError, ValueError):
        problem = "holds something else than a bundle's results"
    else:
        if not earlier.owner or set(earlier.owner) & set(manifest.owner):
            return
        problem = "holds the results of another project's bundle"
    print(f"error: {path} {problem}, and would be overwritten\n  fix: choose another name with --out", file=sys.stderr)
    sys.exit(2)


def _summary(report: KernelReport) -> str:
    for load in report.loads:
        if failure := load.error or load.package_error:
            return f"{load.path} does not load here: {failure.text}"
    if report.checks:
        return "ran " + ", ".join(check.name for check in report.checks)
    if reason := report.obstacle or report.driver_error:
        return reason
    return "no test ran" if report.gpu else "no GPU"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", default="kernel-results.json", help="default: %(default)s")
    out = parser.parse_args().out
    machine = describe()
    results: list[KernelResult] = []
    left: list[Left] = []
    with zipfile.ZipFile(sys.path[0]) as bundle:
        manifest = decode(Manifest, json.loads(bundle.read("manifest.json")))
        _require_own_results(out, manifest)
        write_message(os.path.realpath(out), BundleResults(manifest.format, results, left, manifest.owner))
        for cell in manifest.cells:
            if reason := _mismatch(cell, machine):
                left.append(Left(cell.id, reason))
                print(f"{cell.id}: left, because {reason}", flush=True)
            else:
                results.append(_verify(bundle, cell, machine))
                print(f"{cell.id}: {_summary(results[-1].report)}", flush=True)
            write_message(os.path.realpath(out), BundleResults(manifest.format, results, left, manifest.owner))
    print(f"Take {out} back, and run `knowngood merge {os.path.basename(out)}` for the verdicts.")


if __name__ == "__main__":
    main()
