"""What `install` takes, in pip's words, and the table of wheel sources."""

import pytest

from knowngood.data import wheel_sources
from knowngood.errors import UsageError
from knowngood.install.arguments import Wishes

FILE = """\
# a paper's needs
numpy >= 1.2, < 3  # why
einops==0.8.0 \\
    --hash=sha256:aa \\
    --hash=sha256:bb
pywin32; sys_platform == "win32"
tool[fast] @ git+https://${TOKEN}@example.invalid/tool.git@v1#subdirectory=py
git+https://example.invalid/other.git#egg=other
-e ./ops[extra]
-r more/inner.txt
-c more/limits.txt
--extra-index-url=https://example.invalid/simple
-f wheels
--prefer-binary
"""


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_requirements_file_as_people_save_it(tmp_path, monkeypatch, encoding):
    for folder in ("ops", "more", "wheels"):
        (tmp_path / folder).mkdir()
    (tmp_path / "more/inner.txt").write_text("scipy")
    (tmp_path / "more/limits.txt").write_text("pillow<11\n")
    (tmp_path / "r.txt").write_text(FILE, encoding=encoding, newline="\r\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TOKEN", "Zq7xW2pLm9Kd")
    wishes = Wishes()
    wishes.read_file(tmp_path / "r.txt")
    assert [each.name for each in wishes.requirements] == ["numpy", "einops", "pywin32", "scipy"]
    assert [(each.name, set(each.extras), each.is_editable) for each in wishes.locations] == [
        ("tool", {"fast"}, False),
        (None, set(), False),
        (None, {"extra"}, True),
    ]
    assert "Zq7xW2pLm9Kd@" in wishes.locations[0].address
    assert wishes.locations[0].fragment == {"subdirectory": "py"}
    assert (wishes.hashes, list(map(str, wishes.constraints))) == ({"einops": ["aa", "bb"]}, ["pillow<11"])
    assert (wishes.extra_indexes, wishes.find_links) == (["https://example.invalid/simple"], [str(tmp_path / "wheels")])
    assert wishes.ignored_options == ["--prefer-binary"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("numpy\ntorch=2.1", "line 2: `torch=2.1` is not a requirement"),
        ("-r r.txt", "includes itself"),
        ("-r absent.txt", "absent.txt: No such file"),
        ("./absent", "no such file or folder"),
        ("-e", "expected one argument"),
    ],
)
def test_a_bad_line_is_named(tmp_path, text, words):
    (tmp_path / "r.txt").write_text(text)
    with pytest.raises(UsageError, match=words):
        Wishes().read_file(tmp_path / "r.txt")


def test_each_row_of_our_table_names_its_source(monkeypatch):
    monkeypatch.delenv(wheel_sources.VARIABLE)
    rows = wheel_sources.wheel_sources()
    text = wheel_sources.Path(wheel_sources.__file__).with_suffix(".toml").read_text()
    assert text.count("\nsource = ") == len(rows) > 10
    assert all(address.startswith("https://") for row in rows for address in row.addresses)


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ('name = "a"\nparty = "friend"\nindex = "x"', "publisher or third-party"),
        ('name = "a"\nparty = "publisher"\nindex = "x"', "must list the `packages`"),
        ('name = "a"\nparty = "third-party"', "exactly one of"),
        ('name = "a"\nparty = "third-party"\nindex = "x/{gpu}"', "unknown field {gpu}"),
        ("name = ", "can't be used"),
    ],
)
def test_a_bad_table_is_refused(tmp_path, monkeypatch, row, words):
    (tmp_path / "sources.toml").write_text(f"[[source]]\n{row}")
    monkeypatch.setenv(wheel_sources.VARIABLE, str(tmp_path / "sources.toml"))
    with pytest.raises(UsageError, match=words):
        wheel_sources.wheel_sources()
