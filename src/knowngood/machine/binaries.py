"""`check`: a library, executable, wheel or folder against one of this machine's Pythons, or a torch release."""

import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from knowngood.diagnose.check import Checked, Checker, links_with, needs_torch
from knowngood.diagnose.requirements import Requirements, requirements_of
from knowngood.diagnose.targets import find_binaries
from knowngood.errors import UnavailableError, UsageError
from knowngood.layers import system
from knowngood.messages import Interpreter
from knowngood.versions import TorchVersion


@dataclass(frozen=True)
class CheckedPath:
    checked: Checked
    files: list[Requirements]
    links_with: list[str]
    needs_torch: bool

    @property
    def archs(self) -> list[str]:
        return list(dict.fromkeys(arch for file in self.files for arch in file.archs))


def check_path(path: Path, torch: TorchVersion | None, executable: str | None) -> CheckedPath:
    with tempfile.TemporaryDirectory() as scratch:
        folder, binaries = find_binaries(path, Path(scratch))
        python = None if torch else _interpreter(executable)
        site, mounts = folder, {}
        is_wheel = folder == Path(scratch).resolve()
        if is_wheel and python and python.torch_folder:
            # A wheel's run paths lead to its neighbours, so it is seen where pip would put it.
            site = Path(python.torch_folder).resolve().parent
            mounts = {str(site / entry.name): entry for entry in folder.iterdir()}
        names = {elf: elf.path.relative_to(folder) for elf in binaries}
        seen = {elf: str(site / name) for elf, name in names.items()}
        files = [requirements_of(elf, str(name)) for elf, name in names.items()]
        checked = Checker(seen, mounts, python, torch).check()
        return CheckedPath(checked, files, links_with(binaries), needs_torch(binaries))


def _interpreter(executable: str | None) -> Interpreter:
    if not executable:
        return system.current_python()
    try:
        return system.describe_python(shutil.which(executable) or executable)
    except UnavailableError as error:
        raise UsageError(f"--python: {error}") from None
