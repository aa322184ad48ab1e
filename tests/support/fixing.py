"""Running `knowngood fix` on a test's project."""

import json


def fix(project, *arguments, status=0):
    return json.loads(project.command("fix", "--json", *arguments, status=status).stdout)


def files_of(project):
    """The user's own."""
    paths = (path for path in project.folder.iterdir() if path.is_file())
    return {path.name: path.read_bytes() for path in paths if path.suffix not in (".lock", ".patch")}
