"""An atlas of one small package on a local index, from its first refresh to a look-up and its site."""

import json
import shlex

import pytest
from support import servers
from support.project import KERNEL, ONE_LIBRARY, PLAIN, Project, knowngood

from knowngood.files import remove_tree

SOURCE = f"#if __GNUC__ > 12\nint secret_line_of_theirs = unknown;\n#endif\n{KERNEL}"


@pytest.fixture
def atlas(tmp_path, server):
    releases = {}

    def publish(version, source):
        releases[f"demo-{version}.tar.gz"] = servers.tar_of({f"demo-{version}/k.cu": source.encode()}, "w:gz")
        server.serve_project("/simple", "demo", releases)

    def command(*arguments, **options):
        return knowngood(*arguments, cwd=tmp_path, env={"PIP_INDEX_URL": f"{server.url}/simple"}, **options)

    publish("1.0", SOURCE)
    matrix = {"cuda": "12.6", "compiler": ["gcc-12", "gcc-13"]}
    project = Project(tmp_path / "atlas/demo").configure(source={"pypi": "demo"}, matrix=matrix, build=ONE_LIBRARY)
    return project, publish, command


@pytest.mark.usefixtures("new_pythons")
def test_a_refresh_keeps_what_is_known_and_a_new_release_inherits_nothing(atlas, tmp_path, docker_client):
    project, publish, command = atlas

    def answer(wanted, status=0):
        found = json.loads(command("lookup", wanted, "--from", "atlas", "--json", status=status).stdout)
        return [[(c["package"], c["version"], c["axes"]["compiler"]) for c in found[k]] for k in ("matches", "failing")]

    command("atlas", "--budget", "0s")
    assert answer("demo", status=1) == [[], []]
    assert "1 loads, 1 build-failed" in command("atlas").stdout
    assert answer("Demo") == [[("demo", "1.0", "gcc-12")], [("demo", "1.0", "gcc-13")]]
    assert "tested today" in command("lookup", "demo", "--from", "atlas").stdout
    assert "it has 1.0" in command("lookup", "demo==2", "--from", "atlas", status=1).stdout
    published = (project.folder / "results.json").read_text()
    assert "secret_line_of_theirs" not in published

    remove_tree(project.folder / "reports")  # as in a new checkout
    assert "building" not in command("atlas").stderr
    assert (project.folder / "results.json").read_text() == published

    publish("2.0", KERNEL)
    project.edit("matrix.yaml", "pypi: demo", "pypi: demo>=2")
    command("atlas", "--budget", "0s")
    assert answer("demo==2.0", status=1) == [[], []]
    assert answer("demo==1.0")[0] == [("demo", "1.0", "gcc-12")]
    command("lookup", "--from", "atlas/site/demo", status=1)  # its page is about 2.0 by now

    project.edit("matrix.yaml", "-arch=sm_80", "-arch=sm_86")
    command("atlas", "--budget", "0s")
    assert answer("demo", status=1) == [[], []]


def test_lean_builds_fill_the_gaps_and_replace_no_plain_result(atlas, isolating_engine):
    project, publish, command = atlas
    publish("1.0", KERNEL)
    project.configure(source={"pypi": "demo"}, matrix=PLAIN, build=ONE_LIBRARY)
    command("atlas")
    (plain,) = json.loads((project.folder / "results.json").read_text())["cells"]
    matrix = {**PLAIN, "compiler": [PLAIN["compiler"], "gcc-13"]}
    project.configure(source={"pypi": "demo"}, matrix=matrix, build={**ONE_LIBRARY, "lean": True})
    command("atlas")
    kept, new = json.loads((project.folder / "results.json").read_text())["cells"]
    assert (kept, new["verdict"], new["lean"]) == (plain, "loads", True)
    shown = command("lookup", "demo", "--compiler", "gcc-13", "--from", "atlas").stdout
    assert "answers only for `knowngood install`" in shown
    on_its_page = json.loads(command("lookup", "--from", "atlas/site/demo", "--json").stdout)
    assert sorted(cell["id"] for cell in on_its_page["matches"]) == sorted([plain["id"], new["id"]])


def test_a_build_that_is_too_large_is_marked_so_and_fails_no_refresh(atlas, isolating_engine):
    project, _, command = atlas
    build = {**ONE_LIBRARY, "run": "sleep 600", "timeout": 3, "env": {"API_TOKEN": "not-for-the-site"}}
    project.configure(source={"pypi": "demo"}, matrix=PLAIN, build=build)
    command("atlas")
    assert "not-for-the-site" not in (project.folder / "results.json").read_text()
    assert "too large to finish" in command("lookup", "demo", "--from", "atlas", status=1).stdout


def test_a_red_cell_is_ported_and_the_diff_is_made_on_the_users_machine(atlas, server, tmp_path, isolating_engine):
    project, publish, command = atlas
    theirs = SOURCE.replace("unknown", "FLT_MAX > 0")
    publish("1.1", theirs)
    assert "the port mends 1" in command("atlas").stdout
    assert not [path for path in project.folder.glob("*.*") if "secret_line_of_theirs" in path.read_text()]
    found = json.loads(command("lookup", "demo", "--compiler", "gcc-13", "--from", "atlas", "--json").stdout)
    assert [[cell["patches"] for cell in found[kind]] for kind in ("matches", "failing")] == [[["port.json"]], [[]]]
    assert "knowngood patch demo==1.1" in (tmp_path / "atlas/site/index.html").read_text()
    for path in ("demo/results.json", "demo/ported/results.json"):
        server.serve(f"/site/{path}", (tmp_path / "atlas/site" / path).read_bytes())
    for page in ("atlas/site/demo", "atlas/site/demo/ported", f"{server.url}/site/demo/"):
        assert "patched with port.json" in command("lookup", "--compiler", "gcc-13", "--from", page).stdout

    way = shlex.split(found["matches"][0]["patch_sources"][0])[1:]
    assert "\n+#include <cfloat>\n" in command(*way).stdout
    command(*way, "--into", "ported")
    assert (tmp_path / "ported/k.cu").read_text() == f"#include <cfloat>\n{theirs}"

    remove_tree(project.folder / "reports")
    assert "building" not in command("atlas").stderr
    with_gcc_13 = ["lookup", "demo", "--compiler", "gcc-13", "--from", "atlas"]
    command(*with_gcc_13)
    project.edit("port.json", "cfloat", "climits")
    command(*with_gcc_13, status=1)
    project.edit("port.json", "climits", "cfloat")
    command(*with_gcc_13)

    publish("2.0", SOURCE.replace("> 12", "> 1"))  # which no recipe mends
    project.edit("matrix.yaml", "pypi: demo", "pypi: demo>=2")
    assert "broken: demo 2.0: " in command("atlas").stdout
    assert not list((tmp_path / "atlas/site/demo/ported").iterdir())
    assert "profiles" not in (project.folder / "matrix.yaml").read_text()
    command("lookup", "demo", "--compiler", "gcc-13", "--from", "atlas", status=1)
    assert "no patch for demo" in command("patch", "demo", "--from", "atlas", status=2).stderr


@pytest.mark.parametrize(
    ("only_for_gcc_13", "reasons", "ported"),
    [
        ("", 1, ["gcc-12", "gcc-13"]),
        ("void say() { std::cout << 1; }", 2, ["gcc-12", "gcc-13"]),
        ("int more = unknown;", 1, ["gcc-12"]),
    ],
    ids=["the same error", "one more that a recipe mends", "one that no recipe mends"],
)
def test_a_new_red_cell_gets_the_known_port_before_any_search(
    atlas, isolating_engine, only_for_gcc_13, reasons, ported
):
    project, publish, command = atlas
    publish("1.0", f"float most = FLT_MAX;\n#if __GNUC__ > 12\n{only_for_gcc_13}\n#endif\n{KERNEL}")
    project.configure(source={"pypi": "demo"}, matrix={"cuda": "12.6", "compiler": ["gcc-12"]}, build=ONE_LIBRARY)
    command("atlas")
    remove_tree(project.folder / "reports")  # as in a new checkout
    project.edit("matrix.yaml", "gcc-12", "gcc-12\n  - gcc-13")
    progress = command("atlas").stderr

    assert ("gcc12" in progress) == (reasons == 2)  # the older cell is built again only for a new port
    assert len(json.loads((project.folder / "port.json").read_text())["reasons"]) == reasons
    cells = json.loads((project.folder / "ported.json").read_text())["cells"]
    assert [(cell["axes"]["compiler"], cell["verdict"]) for cell in cells] == [(each, "loads") for each in ported]
    assert "building" not in command("atlas").stderr

    stored = json.loads((project.folder / "ported.json").read_text())
    (project.folder / "ported.json").write_text(json.dumps(stored | {"tried": {}}))  # as after an interrupt
    remove_tree(project.folder / "reports")
    assert "gcc12" not in command("atlas").stderr


def test_the_known_port_does_not_count_where_it_drops_a_file(atlas, server, isolating_engine):
    project, _, command = atlas
    files = {"demo-1.0/k.cu": f"float most = FLT_MAX;\n{KERNEL}".encode(), "demo-1.0/more.cu": b"int more;"}
    server.serve_project("/simple", "demo", {"demo-1.0.tar.gz": servers.tar_of(files, "w:gz")})
    is_dropped = "grep -q cfloat k.cu && $CXX -dumpversion | grep -q ^13"
    build = ONE_LIBRARY | {"run": f"({is_dropped}) || nvcc -c more.cu; {ONE_LIBRARY['run']}"}
    project.configure(source={"pypi": "demo"}, matrix={"cuda": "12.6", "compiler": ["gcc-12"]}, build=build)
    command("atlas")
    project.edit("matrix.yaml", "gcc-12", "gcc-12\n  - gcc-13")
    assert "more.cu is no longer compiled" in command("atlas").stderr
    cells = json.loads((project.folder / "ported.json").read_text())["cells"]
    assert [cell["axes"]["compiler"] for cell in cells] == ["gcc-12"]


def test_a_refresh_with_no_time_drops_the_ported_results_that_a_config_outdates(atlas, server, isolating_engine):
    project, publish, command = atlas
    publish("1.0", f"float most = FLT_MAX;\n{KERNEL}")
    project.configure(source={"pypi": "demo"}, matrix=PLAIN, build=ONE_LIBRARY)
    command("atlas")
    command("lookup", "demo", "--from", "atlas")
    assert (project.folder / "reports/.gitignore").read_text() == "*\n"
    project.edit("matrix.yaml", "-arch=sm_80", "-arch=sm_86")
    command("atlas", "--budget", "0s")
    command("lookup", "demo", "--from", "atlas", status=1)


def test_an_update_that_could_not_ask_the_index_is_an_error(atlas, server, tmp_path, isolating_engine):
    project, _, command = atlas
    project.configure(source={"pypi": "demo"}, matrix=PLAIN, build=ONE_LIBRARY)
    command("atlas", "--budget", "0s")
    server.forbids_what_it_lacks.add("/private/")
    refusing = {"PIP_INDEX_URL": f"{server.url}/private"}
    done = knowngood("atlas", "--update", "--budget", "0s", cwd=tmp_path, env=refusing, status=3)
    assert "demo may have missed a new release" in done.stdout


def test_a_red_cell_that_no_port_fixed_is_not_tried_again_for_a_new_one(atlas, isolating_engine):
    project, publish, command = atlas
    publish("1.0", f"#if __GNUC__ > 12\nfloat most = FLT_MAX;\n#else\nint other = unknown;\n#endif\n{KERNEL}")
    project.configure(source={"pypi": "demo"}, matrix={"cuda": "12.6", "compiler": ["gcc-12"]}, build=ONE_LIBRARY)
    assert "gcc12 stays red" in command("atlas").stderr
    remove_tree(project.folder / "reports")
    project.edit("matrix.yaml", "gcc-12", "gcc-12\n  - gcc-13")
    assert "gcc12" not in command("atlas").stderr
    command("lookup", "demo", "--compiler", "gcc-13", "--from", "atlas")


@pytest.mark.parametrize(("trouble", "status"), [("left the index", 3), ("bad config", 2), ("damaged results", 2)])
def test_one_packages_trouble_stops_no_other(atlas, server, tmp_path, isolating_engine, trouble, status):
    project, _, command = atlas
    project.configure(source={"pypi": "demo"}, matrix=PLAIN, build=ONE_LIBRARY)
    other = Project(tmp_path / "atlas/absent").configure(source={"pypi": "absent"}, matrix=PLAIN, build=ONE_LIBRARY)
    files = {"bad config": {"matrix.yaml": "matrix: 3"}, "damaged results": {"results.json": "{"}}
    other.write(files.get(trouble, {}))
    if trouble != "left the index":
        sdist = servers.tar_of({"absent-1.0/k.cu": KERNEL.encode()}, "w:gz")
        server.serve_project("/simple", "absent", {"absent-1.0.tar.gz": sdist})
    done = command("atlas", status=status)
    assert ("demo 1.0: 1 cell: 1 loads" in done.stdout, "absent was left as it is" in done.stderr) == (True, True)
    assert (tmp_path / "atlas/site/demo/index.html").exists()
