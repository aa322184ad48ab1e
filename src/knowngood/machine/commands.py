"""The pip or uv command that makes a change to an environment, as it must be typed."""

import os
import shlex
import shutil
from collections.abc import Sequence
from urllib.parse import urlsplit

from knowngood.fetch import settings
from knowngood.fetch.index import IndexFile
from knowngood.messages import Interpreter


def without_password(address: str) -> str:
    """People paste these into reports. Installers take it from ~/.netrc or a keyring."""
    parts = urlsplit(address)
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()


def requirement_for(name: str, file: IndexFile) -> str:
    """By its address unless it is the default index's, since installers don't tell one build from another."""
    if file.index == settings.default_index():
        return f"{name}=={file.version}"
    return f"{name} @ {without_password(file.url.partition('#')[0])}"


class Installer:
    """The one that made the environment, or else the one that it has."""

    def __init__(self, python: Interpreter, prefers_uv: bool) -> None:
        self._python = python
        self._uses_uv = "pip" not in python.packages or (prefers_uv and bool(shutil.which("uv")))

    def _command(self, action: str, arguments: Sequence[str]) -> str:
        forced = ["--break-system-packages"] * self._python.is_managed
        if not self._uses_uv:
            return shlex.join([self._python.executable, "-m", "pip", action, *forced, *arguments])
        import uv

        program = "uv" if shutil.which("uv") else os.fspath(uv.find_uv_bin())
        return shlex.join([program, "pip", action, "--python", self._python.executable, *forced, *arguments])

    def adapted(self, command: str) -> str:
        """One that was written for whichever pip is on PATH. uv takes the same options."""
        return command.replace("pip install", self._command("install", []), 1)

    def remove(self, names: Sequence[str]) -> str:
        return self._command("uninstall", [*["-y"] * (not self._uses_uv), *names])

    def install(self, requirements: Sequence[str]) -> str:
        its_own = settings.uvs_index() if self._uses_uv else settings.pips_index()
        is_ours = its_own == (settings.uvs_index() or settings.pips_index())  # each reads only its own settings
        options = [] if is_ours else ["--index-url", without_password(settings.default_index())]
        return self._command("install", [*options, *requirements])
