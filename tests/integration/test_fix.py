"""`knowngood fix` around its recipes: what it writes, what it proves, and another program's edits."""

import json
import shlex
import sys

import pytest
from support.fixing import files_of, fix
from support.project import KERNEL, ONE_LIBRARY, PLAIN, outcome
from support.repositories import commit

TWO = {"cuda": "12.6", "compiler": ["gcc-12", "gcc-13"]}
OLD, NEW = "cuda12.6-gcc12", "cuda12.6-gcc13"
NEEDS_CFLOAT = f"{KERNEL}#if __GNUC__ > 12\nfloat most = FLT_MAX;\n#endif\n"
UNKNOWN_ERROR = "__global__ void fill(int* out) { *out = seven; }\n__global__ void other(int* out) { *out = 1; }\n"


def editing(old, new, file="k.cu"):
    code = (
        "import json, pathlib, sys; assert json.load(sys.stdin)['findings'][0]['cause']; print('not JSON');"
        f"path = pathlib.Path({file!r}); path.write_text(path.read_text().replace({old!r}, {new!r}))"
    )
    return "--with", shlex.join([sys.executable, "-c", code])


def test_the_patch_is_one_that_git_takes_and_no_file_changes_without_apply(project, git):
    project.one_kernel(matrix=TWO)
    (project.folder / "k.cu").write_bytes(b"// \xe9\r\n" + NEEDS_CFLOAT.replace("\n", "\r\n").encode().rstrip())
    git(project.folder.parent, "init")  # so the source is not its repository's top
    before = files_of(project)
    answer = fix(project)
    assert (answer["fixed"], answer["unfixed"], answer["config"]) == ([NEW], [], {})
    assert files_of(project) == before
    assert b"# k.cu: the code uses FLT_MAX" in (project.folder / "knowngood.patch").read_bytes()

    assert "building" not in project.command("fix", "--apply").stderr.replace("building the", "")
    applied = files_of(project)
    assert applied["k.cu"] == before["k.cu"].replace(b"\r\n", b"\r\n#include <cfloat>\r\n", 1)
    git(project.folder, "apply", "--reverse", answer["patch"])
    assert files_of(project) == before


def test_a_fetched_source_gets_its_patch_in_the_config_and_a_later_fix_extends_it(
    project, git, tmp_path, docker_client
):
    repository = tmp_path / "theirs"
    commit(git, repository, {"k.cu": NEEDS_CFLOAT.replace("#endif", "#else\nint most = INT_MAX + uint8_t(0);\n#endif")})
    project.configure(source={"git": str(repository)}, matrix=TWO, build=ONE_LIBRARY)
    assert fix(project, "--only", NEW, "--apply")["config"] == {"patches": ["knowngood.patch"]}
    assert fix(project, "--apply")["fixed"] == [OLD]
    patch = (project.folder / "knowngood.patch").read_text()
    assert patch.count("\n# k.cu: ") == patch.count("\n+#include") == 2
    assert [(cell["verdict"], cell["patches"]) for cell in project.run()] == [("loads", ["knowngood.patch"])] * 2
    assert fix(project) == {**fix(project), "patch": None, "fixed": [], "steps": []}


def test_an_edit_that_breaks_a_green_cell_is_not_kept_also_where_only_left_that_cell_out(project):
    project.one_kernel(matrix=TWO).write({"k.cu": f"{KERNEL}int sizes[__GNUC__ > 12 ? -1 : 1];\n"})
    project.run(status=1)
    answer = fix(project, "--only", NEW, *editing("-1 : 1", "1 : -1"), status=1)
    assert (answer["patch"], answer["unfixed"], answer["steps"]) == (None, [NEW], [])
    assert f"{OLD} is build-failed" in answer["why_unfixed"][NEW]


def test_another_programs_edit_is_proved_and_is_offered_only_with_a_warning(project):
    project.one_kernel().write({"k.cu": UNKNOWN_ERROR})
    assert "no recipe fits" in fix(project, status=1)["why_unfixed"][OLD]
    assert "status 4" in fix(project, "--with", "echo x > k.cu; exit 4", status=1)["why_unfixed"][OLD]
    (step,) = fix(project, *editing("seven", "7"))["steps"]
    assert (step["files"], step["may_change_results"]) == (["k.cu"], True)
    assert (project.folder / "k.cu").read_text() == UNKNOWN_ERROR

    project.configure(matrix=PLAIN, build=ONE_LIBRARY, patches="knowngood.patch")
    assert outcome(project.run_one()) == ("loads",)
    (match,) = json.loads(project.command("lookup", "--json").stdout)["matches"]
    assert [note for note in match["notes"] if "may change results" in note]


@pytest.mark.parametrize(
    ("edit", "said"),
    [
        (editing("{ *out = seven; }", "{}"), "removes or disables a kernel"),
        (editing("$(wildcard *.c*)", "$(wildcard m*.c*)", "Makefile"), "k.cu is no longer compiled"),
    ],
)
def test_green_by_removing_a_kernel_is_refused(project, edit, said):
    makefile = "libk.so:\n\tnvcc -arch=sm_80 -shared -Xcompiler -fPIC $(wildcard *.c*) -o $@\n"
    project.one_kernel(build={**ONE_LIBRARY, "run": "make"})
    project.write({"k.cu": UNKNOWN_ERROR, "more.cu": KERNEL.replace("fill", "more"), "Makefile": makefile})
    answer = fix(project, *edit, status=1)
    assert answer["patch"] is None
    assert said in answer["why_unfixed"][OLD]


def test_a_file_of_the_users_is_not_overwritten(project):
    project.one_kernel().write({"knowngood.patch": "mine"})
    assert "--to" in project.command("fix", status=2).stderr


def test_no_build_is_spent_on_a_source_that_is_not_whole(project):
    project.one_kernel(build={**ONE_LIBRARY, "run": "nvcc -c a.cu || nvcc -c gone.cu"})
    project.write({"a.cu": "float most = FLT_MAX;"}).run(status=1)
    done = project.command("fix", status=1)
    assert "not whole" in done.stdout
    assert "building" not in done.stderr
