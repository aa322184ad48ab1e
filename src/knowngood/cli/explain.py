import argparse
import sys
from pathlib import Path

from knowngood.cli import console
from knowngood.cli import options as shared
from knowngood.diagnose.log_text import read_lines
from knowngood.diagnose.pasted import explain_pasted, explain_text
from knowngood.errors import UsageError
from knowngood.finding import Finding
from knowngood.model import CellResult
from knowngood.report.findings import render_findings
from knowngood.report.text import paragraphs
from knowngood.resolve.advice import advise_on_error
from knowngood.results.atlas import Atlas
from knowngood.versions import TorchVersion

EXAMPLES = [
    'python -c "import flash_attn" 2>&1 | knowngood explain --env',
    "knowngood explain build.log --torch 2.7.1",
]


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", nargs="?", default="-", metavar="FILE", help="default: standard input")
    parser.add_argument("--torch", type=shared.torch_version, metavar="V", help="the torch that gave the error")
    parser.add_argument(
        "--from", dest="origin", metavar="PLACE", help="results (a file, folder or URL) in which to find what works"
    )
    shared.add_env(parser, "the environment that gave the error, to fit the fix to")
    shared.add_platform(parser, "what the text shows, or else this machine's")
    shared.add_json(parser)


def _read(name: str) -> list[str]:
    if name == "-":
        if sys.stdin.isatty():
            console.show("Paste the error, then press Ctrl-D.", to_stderr=True)
        return read_lines(sys.stdin.buffer)
    try:
        with Path(name).open("rb") as stream:
            if stream.peek(4)[:4] in (b"\x7fELF", b"PK\x03\x04"):
                raise UsageError(f"{name} is a binary, not text", f"knowngood check {name}")
            return read_lines(stream)
    except OSError as error:
        raise UsageError(f"{name[:200]}: {error.strerror}", "give a file, or the text on standard input") from None


def execute(options: argparse.Namespace) -> int:
    lines = _read(options.file)
    if options.env is None:
        findings = advise_on_error(explain_pasted(lines, options.torch, options.platform), Atlas())
    else:
        shared.require_own_platform(options, "--env")
        findings = _explain_in_environment(lines, options.torch, options.env)
    good: list[CellResult] = []
    route = ""
    if options.origin:
        good, route = _known_good(options.origin, options.torch)
    if options.json:
        console.show_json(findings=findings, known_good=good)
    else:
        console.show(paragraphs(render_findings(findings), route))
    return 0


def _explain_in_environment(lines: list[str], torch: TorchVersion | None, name: str) -> list[Finding]:
    from knowngood.environment.checkup import check_environment
    from knowngood.environment.environment import Environment, find_interpreter
    from knowngood.environment.explaining import in_the_environment
    from knowngood.fetch.places import Places

    environment = Environment.of(find_interpreter(name), Places())
    if not name and Path(".venv/pyvenv.cfg").is_file() and not Path(".venv").samefile(environment.imports.prefix):
        message = f"this is about {environment.python.executable}; if .venv gave the error, pass --env .venv"
        console.PlainProgress().note(message)
    error = explain_text(lines, torch or environment.host.torch)
    findings = advise_on_error(error, Atlas(), environment.target)
    checkup = check_environment(environment, Atlas(), console.PlainProgress())
    return in_the_environment(findings, error, checkup)


def _known_good(origin: str, torch: TorchVersion | None) -> tuple[list[CellResult], str]:
    from knowngood.report.lookup import route_to
    from knowngood.results.lookup import look_up
    from knowngood.run.current_results import known_cells

    query = {}
    if torch:
        query["torch"] = str(torch)
    answer = look_up(known_cells(origin, Path("matrix.yaml"), False, console.PlainProgress()), query)
    good = (answer.matches or answer.nearest)[:1]
    if not good:
        return [], "no cell is known to work"
    return good, f"built from source, this is known to work:\n{route_to(good[0], query)}"
