"""What `init` has learned about a project. The reader for its kind of build fills this in."""

import re
from dataclasses import dataclass, field
from typing import Literal

from knowngood.model import DeviceCode

Kind = Literal["wheel", "jit", "make", "cmake"]
# Folders whose code a project's usual build leaves alone.
ASIDE = re.compile(r"(?i)(^|/)(tests?|examples?|samples?|demos?|bench(marks?)?|docs?|hip|rocm)/")
DEVICE_FILES = (".ptx", ".cubin", ".fatbin")
Load = dict[str, str | list[str]]  # an entry of `build.jit`


@dataclass
class Survey:
    kind: Kind
    uses_torch: bool = False
    uses_cutlass: bool = False
    has_own_cutlass: bool = False
    cutlass_variable: str | None = None
    arch: str | None = None
    device_code: DeviceCode = "linked"
    env: dict[str, str] = field(default_factory=dict)
    args: list[str] = field(default_factory=list)
    may_hide_a_switch: bool = False  # its CUDA code stands behind a condition that reading can't work out
    imports: list[str] | None = None
    requires: list[str] = field(default_factory=list)
    conda: list[str] = field(default_factory=list)
    loads: list[Load] = field(default_factory=list)
    command: str = ""
    artifacts: list[str] = field(default_factory=list)
    tests: str | None = None
    test_requires: list[str] = field(default_factory=list)
    build_text: str = ""  # the scripts of the chosen build, which are searched for hard-coded flags
    traps: list[str] = field(default_factory=list)  # sentences for the user

    def add_switch(self, switch: str) -> None:
        """From NAME=VALUE or --option."""
        name, is_a_variable, value = switch.partition("=")
        if is_a_variable:
            self.env[name] = value
        elif switch not in self.args:
            self.args.append(switch)


def spelled(settings: dict[str, str]) -> str:
    """The settings as on a command line: NAME=VALUE for a variable, and the bare name for an option."""
    return " ".join(f"{name}={value}" if value else name for name, value in settings.items())
