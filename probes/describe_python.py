"""Print what this interpreter has installed, without importing torch."""

from __future__ import annotations

import json
import os
import re
import sys
from importlib import util

from messages import Interpreter, encode


def describe() -> Interpreter:
    spec = util.find_spec("torch")
    folder = os.path.dirname(spec.origin) if spec and spec.origin else None
    fields: dict[str, str] = {}
    if folder and os.path.isfile(os.path.join(folder, "version.py")):
        with open(os.path.join(folder, "version.py")) as stream:
            fields = dict(re.findall(r"(?m)^(__version__|cuda)\b[^=\n]*= *['\"](.+)['\"]", stream.read()))
    standard = os.path.dirname(os.__file__)
    site = [p for p in sys.path if os.path.isdir(p) and (p.endswith("-packages") or not p.startswith(standard))]
    packages: dict[str, str] = {}
    for entry in (name for path in site for name in sorted(os.listdir(path))):
        if named := re.fullmatch(r"([^-]+)-([^-]+)(-py[\d.]+)?\.(dist|egg)-info", entry):
            packages.setdefault(named[1], named[2])
    version = "{}.{}".format(*sys.version_info)
    found = Interpreter(sys.executable, version, site, packages, fields.get("__version__"), fields.get("cuda"), folder)
    is_managed = sys.prefix == sys.base_prefix and os.path.isfile(os.path.join(standard, "EXTERNALLY-MANAGED"))
    return found._replace(release="{}.{}.{}".format(*sys.version_info), home=sys.base_prefix, is_managed=is_managed)


if __name__ == "__main__":
    del sys.path[0]  # this script's folder
    sys.path[:] = sys.argv[1:] or sys.path
    print(json.dumps(encode(describe())))
