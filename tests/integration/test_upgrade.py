"""A project as the first release left it, taken on by today's code."""

import json
import re
import shutil
import zipfile

import pytest
from support.project import Project
from support.release import RELEASE_1, missing_fields
from support.repositories import commit


@pytest.fixture(scope="module")
def upgraded(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("upgrade") / "project")
    shutil.copytree(RELEASE_1 / "project", project.folder, dirs_exist_ok=True)
    done = project.command("run", "--history", "--only", "MODE=0,1,2,3,4", "--json", status=1)
    return project, json.loads(done.stdout)


def test_the_next_run_judges_every_cell_again_and_keeps_what_a_gpu_showed(upgraded):
    _, results = upgraded
    then = json.loads((RELEASE_1 / "project/reports/results.json").read_text())
    built = [cell for cell in results["cells"] if not cell["rule"]]
    assert [cell["verdict"] for cell in built] == [cell["verdict"] for cell in then["cells"]][:5]
    assert [cell["verdict"] for cell in built][:3] == ["verified", "verified", "kernel-failed"]
    assert not any(cell["reused"] or cell["stale"] for cell in built)
    assert {cell["platform"] for cell in built[3:]} == {"linux-x86_64"}


def test_the_commands_that_need_a_build_keep_their_fields(upgraded, git, tmp_path):
    project, _ = upgraded
    library = next(project.folder.glob("reports/cells/*MODE_4/artifacts/*.so"))
    copy = Project(tmp_path / "project")
    shutil.copytree(project.folder, copy.folder, dirs_exist_ok=True)
    good, _ = commit(git, copy.folder, {}), commit(git, copy.folder, {"twice.cu": "no"})
    commands = [
        (project, "check", library, "--torch", "2.7.1"),
        (project, "doctor"),
        (project, "cache"),
        (project, "bundle", "--to", tmp_path / "bundle.pyz"),
        (copy, "bisect", "ref", "--good", good, "--bad", "HEAD", "--only", "MODE=0,compiler=gcc-12"),
    ]
    for place, command, *arguments in commands:
        document = json.loads(place.command(command, *arguments, "--json", status=None).stdout)
        assert missing_fields(command, document) == set(), command
    was = json.loads((RELEASE_1 / "bundle-manifest.json").read_text())
    today = json.loads(zipfile.ZipFile(tmp_path / "bundle.pyz").read("manifest.json"))
    assert [cell["files"].keys() for cell in today["cells"]] == [cell["files"].keys() for cell in was["cells"]]


def test_an_export_has_the_same_variables_and_folders(upgraded, tmp_path):
    def steps(dockerfile):
        return set(re.findall(r'(?m)^(?:ENV|   ) (?!MAX_JOBS|CMAKE_B)(\w+=".*")|^((?:ADD|WORKDIR) .*)', dockerfile))

    upgraded[0].command("export", "MODE=0,compiler=gcc-12", "--to", tmp_path / "context")
    today = steps((tmp_path / "context/Dockerfile").read_text())
    shutil.rmtree(tmp_path / "context")
    assert steps((RELEASE_1 / "export.Dockerfile").read_text()) <= today
