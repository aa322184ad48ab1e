"""The config's `patches` in real cells, and in what is said of them."""

import json

from support.project import KERNEL, ONE_LIBRARY

BROKEN = f"#if __GNUC__ > 12\nint value = unknown;\n#endif\n{KERNEL}"
PATCH = "--- a/k.cu\n+++ b/k.cu\n@@ -2 +2 @@\n-int value = unknown;\n+int value = 1;\n"


def test_a_patch_reaches_only_its_cells_and_every_report_says_so(project):
    matrix = {"cuda": "12.6", "compiler": ["gcc-12", "gcc-13"]}
    patches = [{"file": "new.patch", "where": {"compiler": "gcc-13", "arch": "8.0"}}]  # `arch` has its default
    project.write({"k.cu": BROKEN, "new.patch": PATCH}).configure(matrix=matrix, build=ONE_LIBRARY, patches=patches)
    old, new = project.run()
    assert [(cell["verdict"], cell["patches"]) for cell in (old, new)] == [("loads", []), ("loads", ["new.patch"])]
    assert (project.folder / "k.cu").read_text() == BROKEN
    for name in ("compatibility.md", "junit.xml", "index.html"):
        assert new["patch_sources"][0] in (project.folder / "reports" / name).read_text()
    assert "1 patched" in (project.folder / "reports/badge.svg").read_text()
    assert "patched with new.patch" in project.command("lookup", "--compiler", "gcc-13").stdout
    (match,) = json.loads(project.command("lookup", "--compiler", "gcc-13", "--json").stdout)["matches"]
    assert (project.folder / match["patch_sources"][0]).read_text() == PATCH

    project.edit("new.patch", "= 1", "= 2")
    project.command("lookup", "--compiler", "gcc-13", status=1)
    assert [cell["reused"] for cell in project.run()] == [True, False]

    project.edit("k.cu", "unknown", "other")
    said = project.command("run", status=2).stderr
    assert "patches[0]: new.patch: hunk 1 of k.cu (@@ -2,1 +2,1 @@) does not apply" in said
