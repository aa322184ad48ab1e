"""Reading, applying and writing diffs."""

import html

import pytest
from hypothesis import given
from hypothesis import strategies as st

from knowngood.errors import UsageError
from knowngood.model import Source
from knowngood.sources.diffs import write_diff
from knowngood.sources.edit_list import list_edits
from knowngood.sources.patches import Patch
from knowngood.sources.snapshot import Content, Snapshot

pytestmark = pytest.mark.reaches_dependencies
OLD = "#include <a.h>\n\nint f() {\n\treturn 1;\n}\n\n"
NEW = OLD.replace("1", "2")
HEADERS = "--- a/src/k.cu\n+++ b/src/k.cu\n@@ -1,6 +1,6 @@\n"
DIFF = HEADERS + " #include <a.h>\n \n int f() {\n-\treturn 1;\n+\treturn 2;\n }\n \n"


def source(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(text.encode())
    return Snapshot(folder, tuple(files), ".", Source(name="demo 1.0"))


def patched(folder, saved, text=OLD):
    (folder / "x.patch").write_bytes(saved if isinstance(saved, bytes) else saved.encode())
    return Patch.read(folder / "x.patch", "x.patch").over(source(folder / "project", {"src/k.cu": text}))


@pytest.mark.parametrize(
    "saved",
    [
        DIFF,
        DIFF.replace("\n", "\r\n").encode("utf-8-sig"),
        DIFF.replace("\n", "\r\n").encode("utf-16"),
        DIFF.replace(" ", "\xa0"),
        "\n".join(line.rstrip() for line in DIFF.splitlines()).rstrip(),
        f"Try this:\n\n```diff\n{DIFF.rstrip()}\n```\n",
        f"From 1a Mon\nSubject: x\n\n- why\n---\n k.cu | 2 +-\n\ndiff --git a/src/k.cu b/src/k.cu\n{DIFF}-- \n2.39\n",
        DIFF.replace(" a/", " ").replace(" b/", " "),
        DIFF.replace("a/src/k.cu", "src/k.cu.orig\t2020-01-01").replace(" b/", " "),
        DIFF.replace("/src/", "/project/src/"),
        DIFF.replace("-1,6 +1,6", "-31,6 +31,6"),
    ],
)
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_patch_applies_as_people_save_it_and_the_file_keeps_its_line_endings(tmp_path, saved, ending):
    result = patched(tmp_path, saved, OLD.replace("\n", ending))
    assert (result.files, result.content("src/k.cu").data) == (("src/k.cu",), NEW.replace("\n", ending).encode())


@pytest.mark.parametrize(
    ("saved", "text", "said"),
    [
        (DIFF, OLD.replace("f()", "g()"), r"hunk 1 of src/k.cu \(@@ -1,6 \+1,6 @@\) .* no line `int f\(\) \{`"),
        (DIFF, NEW, "has this change already"),
        (DIFF.replace("\t", "    "), OLD, "tabs have become spaces"),
        (html.escape(DIFF), OLD, "HTML escapes"),
        (DIFF.replace("k.cu", "other.cu"), OLD, "hunk 1 of src/other.cu .* no such file"),
        (DIFF + "+int more;\n", OLD, "line 11, in the hunk @@ -1,6 .* longer than its header"),
        (DIFF.replace(" int f", "int f"), OLD, "damaged at line 6"),
        ("<!doctype html><p>Sign in", OLD, "no unified diff"),
        ("--- /dev/null\n+++ b/../outside\n@@ -0,0 +1 @@\n+x\n", OLD, "outside the source"),
        ("--- /dev/null\n+++ b/src/k.cu/inside\n@@ -0,0 +1 @@\n+x\n", OLD, "has src/k.cu already"),
        ("diff --git a/x b/x\nBinary files a/x and b/x differ\n", OLD, "only text"),
    ],
)
def test_a_patch_that_does_not_apply_says_why(tmp_path, saved, text, said):
    with pytest.raises(UsageError, match=said):
        patched(tmp_path, saved, text)


def test_files_are_added_and_renamed(tmp_path):
    rename = "diff --git a/src/k.cu b/k2.cu\nsimilarity index 100%\nrename from src/k.cu\nrename to k2.cu\n"
    added = "diff --git a/go.sh b/go.sh\nnew file mode 100755\n--- /dev/null\n+++ b/go.sh\n@@ -0,0 +1 @@\n+true\n"
    result = patched(tmp_path, rename + added)
    assert {name: result.content(name) for name in result.files} == {
        "go.sh": Content(b"true\n", is_executable=True),
        "k2.cu": Content(OLD.encode()),
    }


TEXTS = st.lists(st.sampled_from(["a\n", "b\n", "\n", "-- c\n", "++ d\n", "\f\n", "é"]), min_size=1).map("".join)


@given(TEXTS, TEXTS)
def test_what_we_write_gives_the_same_file_again(tmp_path_factory, old, new):
    before = source(tmp_path_factory.getbasetemp() / "round", {"a b.cu": old})
    after = before.with_files({"a b.cu": Content(new.encode())})
    forms = [list_edits(before, after, []).model_dump_json(), *filter(None, [write_diff(before, after)])]
    for text in forms:
        assert Patch("x", text).over(before).content("a b.cu").data == new.encode()


def test_a_list_of_edits_quotes_nothing_and_fits_only_its_own_file(tmp_path):
    before = source(tmp_path, {"k.cu": OLD})
    listed = list_edits(before, before.with_files({"k.cu": Content(NEW.encode())}), [])
    assert [text for *_, text in listed.edits[0].spans] == ["2"]
    with pytest.raises(UsageError, match=r"for k\.cu of demo 1\.0"):
        Patch("x", listed.model_dump_json()).over(source(tmp_path, {"k.cu": NEW}))
