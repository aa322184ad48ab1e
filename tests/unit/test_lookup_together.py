"""Answers about several packages, and about the atlas's wheels."""

import json
import shutil

import pytest
from packaging.specifiers import SpecifierSet
from support import servers
from support.indexes import torch_wheel
from support.project import ROOT, knowngood
from support.results import atlas_entry, small_atlas, wheel_results, write_atlas

from knowngood.atlas.changes import changes_between, standings_of
from knowngood.requirements import can_all_hold
from knowngood.resolve.builds import plan_rebuild
from knowngood.resolve.plan import Origin
from knowngood.resolve.routes import commands_for_cell
from knowngood.resolve.target import Target
from knowngood.results.atlas import Atlas
from knowngood.results.store import as_json
from knowngood.versions import TorchVersion


@pytest.fixture
def ask(tmp_path, server):
    folder = write_atlas(tmp_path / "atlas", *small_atlas())
    env = dict.fromkeys(["UV_DEFAULT_INDEX", "PIP_INDEX_URL"], f"{server.url}/simple")

    def run(*arguments, status=0):
        arguments = ("lookup", *arguments, "--from", folder)
        shown = knowngood(*arguments, cwd=tmp_path, env=env, status=status).stdout
        return json.loads(knowngood(*arguments, "--json", cwd=tmp_path, env=env, status=status).stdout) | {"": shown}

    return run


def commands(combinations):
    return [combination["install"][0].removeprefix("knowngood install ") for combination in combinations]


def reasons(answer, torch):
    return [(each["package"], each["reason"]) for each in answer["failing"] if each["torch"] == torch]


def test_each_torch_gets_releases_that_agree_and_no_index_is_asked(ask, server):
    answer = ask("ops", "Engine", "demo", "numpy")
    assert commands(answer["matches"]) == [
        "torch==2.9.1 ops==2 engine==2 demo==1.0 numpy",
        "torch==2.7.1 ops==1 engine==1 demo==1.0 numpy",
    ]
    assert reasons(answer, "2.11.0") == [("demo", "<b>gone</b> (removed-api)")]
    assert (answer["install"][0] in answer[""], server.requests) == (True, [])


def test_a_pair_is_unproved_where_one_forbids_what_the_other_came_with(ask):
    answer = ask("demo", "old", status=1)
    assert commands(answer["unproved"]) == ["torch==2.9.1 demo==1.0 old==1"]
    doubt = "it came with numpy 2.1, and its dependencies may not allow numpy<2, which old needs"
    assert doubt in answer["unproved"][0]["packages"][0]["notes"]


def test_what_a_source_declares_counts_as_a_wheels_does(ask, tmp_path):
    write_atlas(tmp_path / "atlas", [atlas_entry().but(requires=["numpy>=2; python_version > '3'"])], [])
    assert reasons(ask("demo", "old", status=1), "2.9.1") == [("demo", "1.0 needs numpy>=2, and old 1 needs numpy<2")]


@pytest.mark.parametrize(
    ("arguments", "torch", "reason"),
    [
        (["ops", "engine", "--torch", "2.11"], "2.11.0", "4 needs ops==4, and engine 3 needs ops==9"),
        (["engine", "old"], "2.9.1", "2 needs numpy>=2, and old 1 needs numpy<2"),
        (["ops", "old", "--gpu", "RTX 5090"], "2.9.1", "1 holds no code for this GPU"),
        (["ops", "demo", "torch<2.8", "--gpu", "RTX 5090"], "2.7.1", "its default build has no code for this GPU"),
        (["ops", "engine==3", "--driver", "550.54"], "2.11.0", "needs a newer driver"),
        (["ops", "engine", "--python", "3.9"], "2.9.1", "has no wheel for Python 3.9"),
        (["ops", "engine", "--python", "3.15"], "2.9.1", "it has no wheel for Python 3.15"),
        (["ops", "--gpu", "Orin", "engine", "--platform", "linux-x86_64"], "2.9.1", "only in Arm machines"),
        (["ops>7", "demo"], "2.9.1", "no release >7 is known to work"),
        (["ops", "demo", "--torch", "2.8"], "2.8.0", "never tested"),
    ],
)
def test_what_stands_in_the_way_is_named(ask, arguments, torch, reason):
    answer = ask(*arguments, status=1)
    assert (answer["matches"], reason in reasons(answer, torch)[0][1]) == ([], True), answer


def test_what_was_never_tried_is_told_from_what_fails(ask):
    def was_tried(*arguments):
        return [each["was_tried"] for each in ask(*arguments, status=1)["failing"]]

    assert was_tried("ops", "demo", "--torch", "2.11") == [True]
    assert was_tried("ops", "demo", "--torch", "2.8") == was_tried("ops==1", "demo", "--torch", "2.9.1") == [False]


def test_another_dependency_than_the_one_that_came_with_a_wheel_is_not_proved(ask, tmp_path):
    results = wheel_results("capped", {"2.9.1": "1"})
    tried = results.imports[0].but(installed={"numpy": "2.2.6"})
    write_atlas(tmp_path / "atlas", [], [results.but(imports=[tried])])
    assert "it came with" not in ask("capped", "numpy>=2")[""]
    for other in ("numpy>=2.3", "numpy<2"):
        answer = ask("capped", other, status=1)
        assert (len(answer["unproved"]), "it came with numpy 2.2.6" in answer[""]) == (1, True)


def test_a_port_in_another_atlas_is_not_left_to_install(ask, tmp_path):
    plain = atlas_entry()
    ported = plain.but(cells=[plain.cells[0].but(id="torch2.11.0", axes={"torch": "2.11.0"})], never_tested=[])
    (tmp_path / "atlas/demo/ported.json").write_text(as_json(ported))
    assert f"`knowngood patch demo --from {tmp_path}/atlas --into demo`" in ask("ops", "demo")["notes"][0]


def test_a_requirements_file_limits_torch_and_the_releases(ask, tmp_path):
    text = "torch>=2.7  # ours\r\nengine\r\nnumpy<2\r\nabsent; sys_platform == 'win32'\r\n"
    (tmp_path / "my requirements.txt").write_bytes(text.encode("utf-16"))
    answer = ask("-r", "my requirements.txt")
    assert commands(answer["matches"])[1:] == ["torch==2.7.1 engine==1 -r 'my requirements.txt'"]
    assert reasons(answer, "2.9.1") == [("engine", "2 needs numpy>=2, and you ask for numpy<2")]


@pytest.mark.parametrize(
    ("line", "torches"),
    [
        ("torch @ {}/torch-2.7.1-cp312-cp312-linux_x86_64.whl#sha256=00", ["2.7.1"]),
        ("{}/torch-2.7.1%2Bcu126-cp312-cp312-linux_x86_64.whl", ["2.7.1"]),
        ("{}/torch-2.7.1%2Bcpu-cp312-cp312-linux_x86_64.whl", []),
        ("{}/torch-2.7.1-cp312-cp312-win_amd64.whl ; sys_platform == 'win32'", ["2.11.0", "2.9.1", "2.7.1"]),
    ],
)
def test_a_wheel_in_the_file_limits_the_releases_as_its_pin_would(ask, server, tmp_path, line, torches):
    (tmp_path / "r.txt").write_text(f"{line.format(server.url)}\nops\n")
    assert [each["torch"] for each in ask("-r", "r.txt", status=1)["unproved"]] == torches


def test_a_package_with_no_result_for_the_platform_is_unproved_and_stays_in_the_command(ask, server, tmp_path):
    write_atlas(tmp_path / "atlas", [], [wheel_results("xformers", {"2.11.0": "1"})])
    server.serve_project("/simple", "xformers", dict([servers.wheel("xformers", "2")]))
    answer = ask("xformers", "numpy", "--platform", "linux-aarch64", "--torch", "2.11.0", status=1)
    assert commands(answer["unproved"]) == ["torch==2.11.0 xformers numpy"]
    assert "we have not tried that here" in answer[""]


def test_what_was_not_tried_is_no_match(ask, server, tmp_path):
    server.serve_project("/simple", "pure", dict([servers.wheel("pure", "1", requires=["torch<2.9"])]))
    server.serve_project("/simple", "source", {"source-1.tar.gz": b""})
    assert commands(ask("ops", "pure")["matches"]) == ["torch==2.7.1 ops==1 pure"]
    assert reasons(ask("ops", "absent", status=1), "2.9.1") == [("absent", "no index has absent")]
    assert len(ask("ops", "source", status=1)["unproved"]) == 3
    assert len(ask("ops", "demo", "--require", "verified", status=1)["unproved"]) == 2
    (tmp_path / "r.txt").write_text(f"ops\ngit+http://me:hunter2hunter2@{server.address}/repository\n")
    answer = ask("-r", "r.txt", status=1)
    assert ("not judged" in answer[""], "hunter2" in str(answer)) == (True, False)


@pytest.mark.parametrize("line", ["--no-binary ops", "--index-url {}/cpu", "--extra-index-url {}/cu118"])
def test_a_file_that_asks_for_other_builds_than_those_tried_is_unproved(ask, server, tmp_path, line):
    (tmp_path / "r.txt").write_text(f"{line.format(server.url)}\nops\n")
    assert len(ask("-r", "r.txt", status=1)["unproved"]) == 3


def test_torchs_own_pins_count_and_ordinary_packages_alone_prove_nothing(ask, server):
    server.serve_project("/simple", "torch", dict([torch_wheel("2.9.1", requires=["triton==3.5"])]))
    server.serve_project("/simple", "triton", dict(servers.wheel("triton", version) for version in ("2.0", "3.5")))
    answer = ask("ops", "triton==2.0", "--torch", "2.9.1", status=1)
    assert reasons(answer, "2.9.1") == [("triton", "this torch requires triton==3.5")]
    assert ask("ops", "triton==3.5", "--torch", "2.9.1")["matches"]
    assert ask("numpy", "tqdm", status=1)["unproved"]


def test_a_run_of_torches_that_were_never_tested_leaves_out_those_that_work(ask):
    assert "torch 2.8.0 to 2.9.0: ops: never tested" in ask("ops", "numpy")[""]


@pytest.mark.parametrize("arguments", [["--python", "<3.12"], ["numpy<1", "numpy>2"], ["-c", "pins.txt"], ["./a.whl"]])
def test_a_question_that_has_no_answer_is_refused(arguments):
    assert "error: " in knowngood("lookup", "vllm", "xformers", *arguments, status=2).stderr


def test_an_error_that_the_atlas_has_met_gets_the_release_that_works():
    tries = Atlas().wheels("torchao").tried_with("2.7.1")
    error = next(tried.error for tried in tries if "cannot import name" in (tried.error or ""))
    text = f'  File "/env/lib/python3.12/site-packages/torchao/__init__.py", line 1, in <module>\n{error}'
    working = next(tried.version for tried in tries if tried.works)
    assert f"torchao=={working}" in knowngood("explain", "--torch", "2.7.1", stdin=text).stdout


@pytest.mark.parametrize("archs", [["sm_90a"], []])
def test_a_package_whose_usual_kernels_are_a_dependencys_runs_where_those_do(ask, tmp_path, archs):
    package = "cuequivariance-ops-torch-cu12"
    write_atlas(tmp_path / "atlas", [], [wheel_results(package, {"2.7.1": "1"}, archs=archs)])
    for question in ([package], [package, "demo"]):
        assert "only for certain GPUs" in ask(*question, "--torch", "2.7", "--gpu", "A100")[""]
        assert "holds no code for" in ask(*question, "--torch", "2.7", "--gpu", "V100", status=1)[""]


def test_one_package_of_wheels_is_answered_with_its_red_neighbours(ask):
    answer = ask("ops", "--torch", "2.7.1+cu126")
    assert [(each["version"], each["verdict"]) for each in answer["matches"]] == [("1", "loads")]
    assert "undefined symbol: x" in answer[""]
    assert "it works with torch 2.9.1" in ask("old", "--torch", "2.11", status=1)[""]
    assert "no code for compute capability 12.0" in ask("old", "--torch", "2.9", "--gpu", "12.0", status=1)[""]
    for untried in (
        ["--torch", "2.7.1+cu118"],
        ["--torch", "2.7", "--require", "verified"],
        ["--torch", "2.10"],
        ["--driver", "470.10"],
        ["--python", "3.9"],
    ):
        assert not ask("ops", *untried, status=1)["matches"]


@pytest.mark.parametrize(
    ("clauses", "holds"),
    [("", True), (">1,<1.0.1", True), ("<1", True), ("==2.*,>2.3", True), ("~=1.4,!=1.4", True), ("==1.0.post1", True),
     (">=2,<2", False), ("==1,==2", False), ("==2.*,<2", False), ("~=1.4.1,>=1.5", False), ("==1,!=1", False)],
)  # fmt: skip
def test_whether_ranges_have_a_release_in_common(clauses, holds):
    assert can_all_hold(SpecifierSet(clauses)) is holds


def test_a_lean_green_answers_only_for_our_own_install():
    entry = atlas_entry()
    entry = entry.but(cells=[cell.but(lean=True) for cell in entry.cells])
    assert commands_for_cell(entry, entry.cells[0], ["cuda"], Target()) == ["knowngood install demo==1.0"]
    notes = plan_rebuild("demo", "1.0", Origin(), Target(TorchVersion("2.7.1")), entry).notes
    assert ("known to build" in str(notes), "knowngood install demo==1.0" in str(notes)) == (False, True)


@pytest.mark.parametrize(
    ("works", "fails", "changes"),
    [
        ({"2.9.1": "1", "2.8.0": "1"}, {"2.7.1": "1"}, []),
        ({"2.9.1": "12"}, {}, []),
        ({"2.9.1": "1"}, {"2.9.1": "2"}, [("broken", "2", "2.9.1")]),
        ({"2.9.1": "1"}, {"2.10.0": "1"}, [("broken", "1", "2.10.0")]),
        ({}, {"2.9.1": "1"}, [("broken", "1", "2.9.1")]),
        ({"2.9.1": "1", "2.6.0": "2"}, {}, [("fixed", "2", "2.6.0")]),
    ],
)
def test_a_new_release_or_torch_that_fails_is_listed_and_a_filled_gap_is_not(tmp_path, works, fails, changes):
    def standings(name, works, fails):
        return standings_of(Atlas(write_atlas(tmp_path / name, [], [wheel_results("ops", works, fails=fails)])))

    found = changes_between(standings("before", {"2.9.1": "1"}, {"2.6.0": "1"}), standings("after", works, fails))
    assert [(change.kind, change.version, change.torch) for change in found] == changes


def test_a_package_that_is_too_large_has_its_publishers_wheel_named_as_untried():
    shown = knowngood("lookup", "flash-attn", "--torch", "2.8", "--python", "3.11", status=1).stdout
    assert "not tried by us" in shown
    assert "+cu12torch2.8cxx11abiTRUE-cp311-cp311-linux_x86_64.whl" in shown


def test_the_site_names_a_publishers_wheel_without_its_login(tmp_path):
    address = "https://me:hunter2hunter2@wheels.invalid/{version}.whl?token=sesame-sesame"
    table = f'[[source]]\nname = "own"\nparty = "publisher"\npackages = ["flash-attn"]\nfile = "{address}"\n'
    (tmp_path / "sources.toml").write_text(table)
    shutil.copytree(ROOT / "atlas/flash-attn", tmp_path / "atlas/flash-attn")
    knowngood("atlas", "--site-only", cwd=tmp_path, env={"KNOWNGOOD_WHEEL_SOURCES": str(tmp_path / "sources.toml")})
    page = (tmp_path / "atlas/site/index.html").read_text()
    assert ("wheels.invalid" in page, "hunter2" in page, "sesame" in page) == (True, False, False)


def test_a_pin_that_could_not_be_compared_with_torchs_is_no_match(ask, server):
    server.serve_project("/simple", "triton", dict([servers.wheel("triton", "2.0")]))
    server.routes["/simple/torch/"] = (200, {"Content-Type": "image/png"}, b"")
    assert ask("ops", "triton==2.0", "--torch", "2.9.1", status=1)["unproved"]


def test_an_index_that_refuses_costs_the_atlas_no_result(server, tmp_path):
    folder = write_atlas(tmp_path / "atlas", [], [wheel_results("sgl-kernel", {"2.9.1": ["0.4"]})]) / "sgl-kernel"
    (folder / "wheels.yaml").write_text('torch: ">=2.4"')
    stored = (folder / "imports.json").read_text()
    older = servers.wheel("sgl_kernel", "0.3", tag="cp312-abi3-manylinux1_x86_64")
    server.serve_project("/simple", "sgl-kernel", dict([older]))
    server.routes["/simple/sglang-kernel/"] = (401, {}, b"")
    env = dict.fromkeys(["UV_DEFAULT_INDEX", "PIP_INDEX_URL"], f"{server.url}/simple")
    knowngood("atlas", "--budget", "0s", cwd=tmp_path, env=env, status=3)
    assert (folder / "imports.json").read_text() == stored


def test_the_atlass_part_of_the_installed_package_is_small():
    carried = [path for path in ROOT.glob("atlas/*/*") if path.suffix in (".json", ".yaml", ".py")]
    assert 0 < sum(path.stat().st_size for path in carried) < 5_000_000
