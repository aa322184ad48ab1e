"""An atlas of wheels on a local index. They link against the real torch, and are really installed and imported."""

import json

import pytest
from packaging.specifiers import SpecifierSet
from support import servers
from support.extensions import FROM_2_3_TO_2_7, FROM_2_8, TAG, UP_TO_2_2, write_files
from support.indexes import torch_wheel
from support.project import WITH_TORCH, Project, knowngood, plan_of

from knowngood.atlas import wheel_trials
from knowngood.causes import Cause
from knowngood.cli.main import main
from knowngood.diagnose.hosts import AssumedHost
from knowngood.fetch import index, settings
from knowngood.fetch.places import Places
from knowngood.finding import Finding
from knowngood.progress import Progress
from knowngood.resolve.releases import Releases
from knowngood.resolve.wheel_fit import WheelLimits
from knowngood.results.atlas import Atlas
from knowngood.versions import TorchVersion


@pytest.fixture
def refresh(server, tmp_path, monkeypatch, capsys, torch_layers, isolating_engine):
    """Runs `knowngood atlas` in this process, where the local index's torch can stand for the real one's layer."""
    layers = plan_of(Project(tmp_path / "layers").one_kernel(matrix=WITH_TORCH)).cells[0].layers
    monkeypatch.setattr(wheel_trials.torch_layer, "pin", lambda *_: layers["torch"])
    monkeypatch.setattr(wheel_trials.python_layer, "pin_python", lambda _: layers["python"])
    monkeypatch.setattr("knowngood.cli.main.handle_interrupts", lambda: None)
    monkeypatch.setattr(settings, "_given", settings.Indexes())
    for variable in ("UV_DEFAULT_INDEX", "PIP_INDEX_URL"):
        monkeypatch.setenv(variable, f"{server.url}/simple")
    server.serve_project("/simple", "torch", dict([torch_wheel("2.7.1")]))

    def run(*arguments, status=0):
        index._list_files.cache_clear()
        assert main(["atlas", str(tmp_path / "atlas"), *arguments]) == status, capsys.readouterr().err
        return capsys.readouterr()

    return run


def configure(tmp_path, name, more="", **files):
    write_files(tmp_path / "atlas" / name, {"wheels.yaml": f'torch: ">=2.7"\n{more}', **files})


def outcomes(tmp_path, name):
    tries = Atlas(tmp_path / "atlas").wheels(name).tried_with("2.7.1")
    return {tried.version: (tried.verdict, *(finding.cause for finding in tried.findings[:1])) for tried in tries}


def test_the_newest_release_that_imports_is_found_once_and_then_answers_with_no_download(
    refresh, server, extensions, tmp_path
):
    symbols = {"1": UP_TO_2_2, "2": FROM_2_3_TO_2_7, "3": FROM_2_8}
    wheels = dict(extensions.wheel("fast", version, symbol) for version, symbol in symbols.items())
    server.serve_project("/simple", "fast", wheels)
    configure(tmp_path, "fast")
    assert "a wheel works with 1 of 1" in refresh().out
    assert outcomes(tmp_path, "fast") == {"3": ("unresolved", "torch-version-skew"), "2": ("loads",)}
    stored = (tmp_path / "atlas/fast/imports.json").read_text()
    assert "/site-packages/" not in stored
    assert "importing" not in refresh().err
    assert (tmp_path / "atlas/fast/imports.json").read_text() == stored

    server.requests.clear()
    asked = ("lookup", "fast", "--torch", "2.7", "--from", tmp_path / "atlas", "--json", "--require", "loads")
    answer = json.loads(knowngood(*asked).stdout)
    assert (answer["install"], server.requests) == (["pip install fast==2 torch==2.7.1"], [])
    assert FROM_2_8 in answer["failing"][0]["error"]

    imported = Atlas(tmp_path / "atlas").wheels("fast")
    releases = Releases("fast", Places(), WheelLimits("3.12"), Progress(), imported=imported)
    match = releases.newest_fitting(SpecifierSet(), AssumedHost(TorchVersion("2.7.1"))).match
    assert (str(match.file.version), match.examined) == ("2", None)

    server.serve_project("/simple", "fast", wheels | dict([extensions.wheel("fast", "4", FROM_2_3_TO_2_7)]))
    assert "broken" not in refresh().out
    broken = extensions.wheel("fast", "5", FROM_2_3_TO_2_7, more={"fast/__init__.py": "import gone"})
    server.serve_project("/simple", "fast", wheels | dict([extensions.wheel("fast", "4", FROM_2_3_TO_2_7), broken]))
    assert "broken: fast 5 with torch 2.7.1" in refresh().out
    assert "broken: fast 5" in (tmp_path / "atlas/site/index.html").read_text()


def test_an_import_that_hides_a_failure_or_leaves_it_to_the_first_use_is_red(refresh, server, extensions, tmp_path):
    hides = {"quiet/__init__.py": "try:\n import torch; torch.ops.load_library(__path__[0] + '/_C.so')\nexcept: pass"}
    server.serve_project("/simple", "quiet", dict([extensions.wheel("quiet", "1", UP_TO_2_2, more=hides)]))
    late = {"late/__init__.py": "import ctypes\ndef use(): ctypes.CDLL('libabsent.so.1')"}
    server.serve_project("/simple", "late", dict([servers.wheel("late", "1", late, "py3-none-manylinux1_x86_64")]))
    configure(tmp_path, "quiet")
    configure(tmp_path, "late", **{"first_use.py": "import late; late.use()"})
    refresh()
    assert outcomes(tmp_path, "quiet") == {"1": ("unresolved", "torch-version-skew")}
    assert outcomes(tmp_path, "late") == {"1": ("unresolved", "missing-library")}
    shown = knowngood("lookup", "quiet", "--from", tmp_path / "atlas", status=1).stdout
    assert "built for an older torch" in " ".join(shown.split())


@pytest.mark.usefixtures("docker_client")
def test_what_a_wheel_ships_by_accident_or_for_another_python_does_not_make_it_red(
    refresh, server, extensions, tmp_path
):
    library = extensions.library(FROM_2_3_TO_2_7)
    files = {"abi/__init__.py": "", "abi/_C.abi3.so": library, "_more.cpython-310-x86_64-linux-gnu.so": library}
    files["tools/__init__.py"] = "import absent"
    server.serve_project("/simple", "abi", dict([servers.wheel("abi", "1", files, "cp310-abi3-manylinux1_x86_64")]))
    front = {"front/__init__.py": "import back, absent"}
    server.serve_project("/simple", "back", dict([extensions.wheel("back", "1", FROM_2_3_TO_2_7, more=front)]))
    configure(tmp_path, "abi")
    configure(tmp_path, "back")
    refresh()
    assert (outcomes(tmp_path, "abi"), outcomes(tmp_path, "back")) == (
        {"1": ("loads",)},
        {"1": ("import-failed", "import-error")},
    )


def test_what_one_package_requires_of_another_is_tried_so_that_they_go_together(refresh, server, extensions, tmp_path):
    server.serve_project("/simple", "ops", dict(extensions.wheel("ops", v, FROM_2_3_TO_2_7) for v in "12"))
    server.serve_project("/simple", "helper", dict([servers.wheel("helper", "1")]))
    starts = {"engine.pth": f"import os; os.path.isdir({str(tmp_path)!r}) and open({str(tmp_path / 'ran')!r}, 'w')"}
    starts["engine/__init__.py"] = "import helper, ops"
    engines = [
        extensions.wheel("engine", "0.9", UP_TO_2_2, ["torch==2.2.2", "ops"]),
        extensions.wheel("engine", "1", FROM_2_3_TO_2_7, ["torch==2.7.1", "ops==1"], starts),
    ]
    server.serve_project("/simple", "engine", dict(engines))
    configure(tmp_path, "ops", 'requires_with_torch: {"<2.7": absent, "<2.8": helper<2}')
    configure(tmp_path, "engine", 'requires: {">=1": helper}')
    refresh()
    assert outcomes(tmp_path, "engine") == {"1": ("loads",), "0.9": ("unresolved", "torch-version-skew")}
    assert not (tmp_path / "ran").exists()
    answer = json.loads(knowngood("lookup", "ops", "engine", "--from", tmp_path / "atlas", "--json").stdout)
    assert answer["install"] == ["knowngood install torch==2.7.1 ops==1 'helper<2' engine==1 helper"]


def test_a_release_that_would_replace_what_torch_requires_is_no_match(refresh, server, extensions, tmp_path):
    server.serve_project("/simple", "sympy", dict([servers.wheel("sympy", "0.1")]))
    wheels = [
        extensions.wheel("apart", "1", FROM_2_3_TO_2_7),
        extensions.wheel("apart", "2", FROM_2_3_TO_2_7, ["sympy<1"]),
    ]
    server.serve_project("/simple", "apart", dict(wheels))
    configure(tmp_path, "apart")
    refresh()
    assert outcomes(tmp_path, "apart") == {"2": ("unsupported", "package-version-skew"), "1": ("loads",)}


def test_a_long_run_of_broken_releases_is_crossed_in_growing_steps(refresh, server, tmp_path, monkeypatch):
    server.serve_project("/simple", "fast", dict(servers.wheel("fast", str(v), tag=TAG) for v in range(1, 41)))
    really_run = wheel_trials.WheelTrials.run

    def fails_after_24(trials, wanted):
        if int(wanted.release.version) <= 24:
            return really_run(trials, wanted)
        return wanted.result("import-failed", findings=[Finding.of(Cause.IMPORT_ERROR, "broken")]), wanted.release

    monkeypatch.setattr(wheel_trials.WheelTrials, "run", fails_after_24)
    configure(tmp_path, "fast")
    refresh()
    tried = {int(version): outcome[0] for version, outcome in outcomes(tmp_path, "fast").items()}
    assert max(version for version in tried if tried[version] == "loads") == 24
    assert len(tried) < 15


def test_a_library_that_any_distribution_has_gives_no_red_where_this_machine_lacks_it(
    refresh, server, extensions, tmp_path
):
    files = {"viewer/_C.so": extensions.library(FROM_2_3_TO_2_7, "libnuma.so.99")}
    server.serve_project("/simple", "viewer", dict([extensions.wheel("viewer", "1", FROM_2_3_TO_2_7, more=files)]))
    configure(tmp_path, "viewer")
    assert "needs libnuma.so.99, which this machine lacks" in "".join(refresh(status=3))
    assert outcomes(tmp_path, "viewer") == {}


@pytest.mark.parametrize(
    ("files", "complaint"),
    [
        ({"wheels.yaml": "torch: 2.7\nrequires: {old: numpy}"}, "not a range of releases"),
        ({"imports.json": "{"}, "imports.json"),
        ({"matrix.yaml": "matrix: {torch: 2.7}"}, "has both"),
    ],
)
def test_a_bad_file_is_named_and_left_as_it_is(tmp_path, own_index, files, complaint):
    configure(tmp_path, "fast", **files)
    assert complaint in knowngood("atlas", cwd=tmp_path, env=own_index, status=2).stderr
    assert {name: (tmp_path / "atlas/fast" / name).read_text() for name in files} == files
