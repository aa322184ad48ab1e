"""This repository's sessions. Another project needs only `knowngood.nox.register()`."""

import os
from collections.abc import Sequence

import nox

nox.options.default_venv_backend = "uv|virtualenv"
nox.options.reuse_venv = "yes"
GROUPS = nox.project.load_toml("pyproject.toml")


def install(session: nox.Session, *groups: str, pins: Sequence[str] = ()) -> None:
    session.install("-q", "-e", ".", *pins, *nox.project.dependency_groups(GROUPS, *groups))


@nox.session
def matrix(session: nox.Session) -> None:
    """Build the example across its matrix; options of `knowngood run` go after --."""
    install(session)
    session.run("knowngood", "run", *session.posargs)


@nox.session(default=False)
def nightly(session: nox.Session) -> None:
    """Refresh the lock, run the nightly profile, and report what changed."""
    install(session)
    session.run("knowngood", "run", "--profile", "nightly", "--update", "--history", *session.posargs)


@nox.session(default=False)
def lookup(session: nox.Session) -> None:
    """Find known-good combinations; options of `knowngood lookup` go after --."""
    install(session)
    session.run("knowngood", "lookup", *session.posargs)


@nox.session(default=False)
def atlas(session: nox.Session) -> None:
    """Refresh a night's part of atlas/, and render its site; options of `knowngood atlas` after -- replace ours."""
    install(session)
    session.run("knowngood", "atlas", *(session.posargs or ["--update", "--budget", "5h", "--cache-limit", "40GB"]))


@nox.session(default=False)
def bench(session: nox.Session) -> None:
    """Measure the ratios in docs/performance.md; `-- NAME` runs one script of benchmarks/."""
    install(session)
    for part in session.posargs or ("diagnosis", "real_wheels", "scale", "matrix", "published", "install"):
        session.run("python", f"benchmarks/{part}.py")


def pytest(session: nox.Session, *arguments: str) -> None:
    workers = min((os.cpu_count() or 1) + 1, 4)  # one more than the cores, since tests often wait for a container
    session.run("pytest", f"--numprocesses={workers}", "--dist=loadfile", *arguments)


@nox.session(default=False)
def quick(session: nox.Session) -> None:
    """Run the tests that need no Docker, network or compiler."""
    install(session, "test")
    pytest(session, "tests/unit", *session.posargs)


@nox.session(default=False)
def tests(session: nox.Session) -> None:
    """Run every test; pytest's options go after --."""
    install(session, "test")
    pytest(session, *session.posargs)


@nox.session(default=False)
def lowest(session: nox.Session) -> None:
    """Run the tests that reach each dependency, with the lowest version of it that we declare."""
    project = GROUPS["project"]
    declared = [*project["dependencies"], *project["optional-dependencies"]["cluster"]]
    install(session, "test", pins=[requirement.replace(">=", "==") for requirement in declared])
    pytest(session, *(session.posargs or ["-m", "reaches_dependencies"]))


@nox.session(default=False)
def generate(session: nox.Session) -> None:
    """Write the files that are made from the code: the schemas, and the table of causes."""
    install(session)
    for name in ("matrix", "results"):
        with open(f"schemas/{name}.schema.json", "w") as schema:
            session.run("knowngood", "schema", name, stdout=schema)
    with open("docs/causes.md", "w") as page:
        session.run("python", "-c", "from knowngood.report.causes import *; print(render_causes())", stdout=page)


@nox.session(default=False)
def lint(session: nox.Session) -> None:
    """Check style, types and the direction of imports."""
    install(session, "lint")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("mypy")
    session.run("lint-imports", "--no-cache")
