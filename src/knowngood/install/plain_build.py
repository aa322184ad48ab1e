"""Building a package that has no CUDA code. It gets a compiler only if it has something to compile."""

import re
from pathlib import Path

from knowngood.build_messages import PlainBuildJob
from knowngood.builds import settings
from knowngood.builds.kinds import WheelBuild
from knowngood.causes import Cause
from knowngood.cell.logs import hide_secrets
from knowngood.config.schema import Build
from knowngood.diagnose import logs
from knowngood.diagnose.context import Context
from knowngood.diagnose.log_text import read_lines
from knowngood.errors import UnavailableError
from knowngood.files import passes_a_link, remove_tree
from knowngood.finding import Finding
from knowngood.install import stored_builds
from knowngood.install.build_settings import PackageSettings
from knowngood.install.outcome import CannotInstallError
from knowngood.install.packing import pack
from knowngood.install.stored_builds import BuiltWheel
from knowngood.install.workshop import Workshop
from knowngood.messages import Interpreter
from knowngood.redaction import Secrets
from knowngood.resolve.plan import SourcePackage
from knowngood.sources.build_traits import read_traits
from knowngood.sources.patches import Patch

_COMPILED = re.compile(r"\.(c|cc|cpp|cxx|pyx)$")
_COMPILES = re.compile(r"(?i)extension|ext_modules|cffi|cmake|meson|scikit.build")
_OLD_SETUPTOOLS = "setuptools<80"


def build_plainly(
    source: SourcePackage,
    package: PackageSettings,
    patch: Patch | None,
    python: Interpreter,
    workshop: Workshop,
    folder: Path,
) -> BuiltWheel:
    """`patch` is the one that the source has been given."""
    build, secrets = package.build, package.secrets
    log, unpacked = folder / "build.log", folder / "unpacked"
    workshop.progress.update(source.name, "building")
    succeeded = _build(source, build, secrets, python, workshop, log, unpacked)
    if not succeeded and "pkg_resources" in log.read_text(errors="replace"):  # setuptools has dropped it
        older = build.model_copy(update={"requires": [*build.requires, _OLD_SETUPTOOLS]})
        succeeded = _build(source, older, secrets, python, workshop, log, unpacked)
    workshop.progress.finish(source.name, "built" if succeeded else "failed")
    if not succeeded:
        raise CannotInstallError(_why_it_failed(source, log))
    text, risks = (patch.text, patch.risks) if patch else (None, ())
    wheel = pack(unpacked, folder, text)
    remove_tree(unpacked)
    log.unlink()
    return stored_builds.store(wheel, text, risks)


def _build(
    source: SourcePackage,
    build: Build,
    secrets: Secrets,
    python: Interpreter,
    workshop: Workshop,
    log: Path,
    target: Path,
) -> bool:
    snapshot, traits = source.snapshot, read_traits(source.snapshot)
    has_native_code = any(map(_COMPILED.search, snapshot.names))
    tools = None
    if has_native_code and _COMPILES.search(snapshot.text("setup.py") + snapshot.text("pyproject.toml")):
        tools = workshop.toolchains.for_c(python)
    with workshop.workspace(python, [*traits.requires, *build.requires], tools, secrets) as workspace:
        workspace.reset()
        snapshot.copy_to(workspace.folder / "src")
        products = workspace.folder / "out/products"
        products.mkdir()
        variables = settings.version_variables(snapshot) | {"PIP_NO_INDEX": "1"}
        if tools:
            cc, cxx = tools.compilers
            variables |= tools.variables | {"CC": str(cc), "CXX": str(cxx)}
        kind = WheelBuild(build, traits)
        argv = workspace.probe("build_wheel.py", PlainBuildJob(kind.settings, workspace.work("out/products")))
        command = workspace.command(argv, variables | build.env, workspace.work("src", snapshot.subdir))
        log.write_bytes(b"")
        try:
            ending = workshop.engine.run(command, log, build.timeout)
        finally:
            hide_secrets(log, secrets)
        if ending.timed_out or ending.out_of_memory:
            raise UnavailableError(f"the build of {source.name} ran out of time or memory", f"see {log}")
        remove_tree(target)
        # We read this outside the container, where a link could lead to any of the user's files.
        return not (ending.status or passes_a_link(products) or kind.install(workspace.folder, products, target))


def _why_it_failed(source: SourcePackage, log: Path) -> Finding:
    with log.open("rb") as stream:
        lines = read_lines(stream)
    known = logs.explain_lines(lines, Context())
    finding = known[0] if known else Finding.of(Cause.COMPILE_ERROR, "its build stopped", logs.last_error_line(lines))
    message = f"{source.name} {source.version} does not build: {finding.message}"
    return finding.but(message=message, fix=f"{finding.fix}\nThe log is {log}")
