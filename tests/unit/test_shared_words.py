"""Versions, causes, the probes' messages, archives, and the rules of the layout that no linter holds."""

import ast
import collections
import io
import json
import re
import tarfile
import threading

import pytest
from support.project import ROOT

from knowngood import process
from knowngood.cli.main import main
from knowngood.fetch.archives import unpack
from knowngood.message_json import decode, encode
from knowngood.messages import Failure, Load, LoadReport
from knowngood.plan import rules
from knowngood.report.causes import render_causes
from knowngood.resources import PACKAGE, PROBES
from knowngood.versions import Arch, ArchList, CompilerVersion, CudaVersion, TorchVersion

SOURCE = ROOT / "src/knowngood"


@pytest.mark.parametrize(
    ("version", "cuda", "text", "its_cuda"),
    [
        ("2.7.1", "12.6", "2.7.1+cu126", CudaVersion(12, 6)),
        ("2.11.0+cu130", "13.0", "2.11.0+cu130", CudaVersion(13, 0)),
        ("2.7.1", None, "2.7.1+cpu", None),
        ("2.6.0a0+ecf3bae.nv25.01", "12.8", "2.6.0a0+ecf3bae.nv25.01", None),
    ],
)
def test_an_installed_torchs_label(version, cuda, text, its_cuda):
    torch = TorchVersion.installed(version, cuda)
    assert (str(torch), torch.cuda, TorchVersion.parse(text)) == (text, its_cuda, torch)


@pytest.mark.parametrize(("text", "code"), [("8.0+PTX", "80"), ("9.0a", "90a"), ("10.0f+PTX", "100f"), ("12.1", "121")])
def test_architectures(text, code):
    assert (str(Arch.parse(text)), Arch.parse(text).code) == (text, code)


def test_versions_newer_than_our_facts_are_tried():
    assert rules.compiler_range(CudaVersion(14, 0), CompilerVersion("gcc", "19")) is None
    assert rules.toolkit_arch(CudaVersion(14, 0), ArchList.parse("13.0")) is None
    assert rules.toolkit_arch(CudaVersion(11, 8), ArchList.parse("8.0;9.0a")).name == "arch-not-in-toolkit"


def test_a_message_survives_json_and_passes_over_a_newer_field():
    report = LoadReport(loaded=["a"], loads=[Load("a.so", "module", Failure("no", 11), supplied={"b": "c"})])
    assert decode(LoadReport, json.loads(json.dumps(encode(report))) | {"later": 1}) == report


@pytest.mark.parametrize(
    ("plain", "problem"),
    [
        ([], "LoadReport should be dict, not list"),
        ({"loads": [{"path": "a"}]}, "LoadReport.loads lacks kind"),
        ({"loaded": "a"}, "LoadReport.loaded should be list, not str"),
        ({"runtime": {"a": None}}, "LoadReport.runtime.a should be str"),
        ({"loads": [{"path": "a", "kind": "b", "error": {"text": "", "signal": True}}]}, "signal should be int"),
    ],
)
def test_a_wrong_message_is_refused_by_field(plain, problem):
    with pytest.raises(ValueError, match=problem):
        decode(LoadReport, plain)


def test_a_tar_keeps_inner_links_and_drops_what_leads_outside(tmp_path):
    members = [
        ("tool", tarfile.REGTYPE, ""),
        ("inner", tarfile.SYMTYPE, "tool"),
        ("hard", tarfile.LNKTYPE, "tool"),
        ("up", tarfile.SYMTYPE, ".."),
        ("absolute", tarfile.SYMTYPE, str(tmp_path)),
        ("hard-outside", tarfile.LNKTYPE, "../a.tar"),
        ("pipe", tarfile.FIFOTYPE, ""),
    ]
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        for name, kind, target in members:
            member = tarfile.TarInfo(name)
            member.type, member.linkname, member.mode = kind, target, 0o4777
            archive.addfile(member, io.BytesIO())
    unpack(tmp_path / "a.tar", tmp_path / "out")
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["hard", "inner", "tool"]
    assert (tmp_path / "out/tool").stat().st_mode & 0o7777 == 0o755


def test_the_manuals_causes_are_the_tables():
    assert (ROOT / "docs/causes.md").read_text() == render_causes() + "\n"


def test_only_one_module_gives_a_cell_its_verdict():
    def sets_a_verdict(node):
        is_call = isinstance(node, ast.Call) and re.search(r"\b(but|add|CellResult)$", ast.unparse(node.func))
        return is_call and any(keyword.arg == "verdict" for keyword in node.keywords)

    setters = [path for path in SOURCE.rglob("*.py") if any(map(sets_a_verdict, ast.walk(ast.parse(path.read_text()))))]
    setters.remove(SOURCE / "resolve/atlas_lookup.py")  # it speaks of published wheels
    # The second speaks of installed packages. The third only takes back a green verdict that was stored without proof.
    assert sorted(setters) == [SOURCE / "cell/verdict.py", SOURCE / "install/summary.py", SOURCE / "results/upgrade.py"]


def test_no_class_name_is_defined_twice():
    places = collections.defaultdict(list)
    # Some modules of the package are links to probes.
    for path in {path.resolve() for path in [*PACKAGE.rglob("*.py"), *PROBES.rglob("*.py")]}:
        for node in ast.walk(ast.parse(path.read_text())):
            if isinstance(node, ast.ClassDef):
                places[node.name].append(path.name)
    assert places["GpuTarget"] == ["archs.py"]
    assert {name: paths for name, paths in places.items() if len(paths) > 1} == {}


def test_the_architecture_page_names_functions_that_exist():
    named = re.findall(r"`([\w/]+\.py)`: `(?:\w+\.)?(\w+)`", (ROOT / "docs/architecture.md").read_text())
    assert len(named) >= 10
    for file, function in named:
        assert f"def {function}(" in (SOURCE / file).read_text(), file


def test_a_bug_that_stops_the_other_cells_is_not_reported_as_an_interrupt(monkeypatch, capsys):
    def fail(_):
        process.stopping.set()
        raise KeyError("cell")

    monkeypatch.setattr(process, "stopping", threading.Event())
    monkeypatch.setattr("knowngood.cli.main.handle_interrupts", lambda: None)
    monkeypatch.setattr("knowngood.cli.schema.execute", fail)
    assert main(["schema", "matrix"]) == 3
    assert "a bug in knowngood: KeyError" in capsys.readouterr().err
