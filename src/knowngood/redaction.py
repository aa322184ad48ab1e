"""Keeping tokens and passwords out of what we print and store."""

import re
from collections.abc import Mapping
from urllib.parse import quote, unquote

HIDDEN = "***"
_WORDS = "TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIALS?|API_?KEY"
_SECRET_NAME = re.compile(rf"({_WORDS})(_|$)|(^|_)(KEY|PASS|PWD|PAT|AUTH)$|_AUTH_", re.IGNORECASE)
_SWITCH = re.compile(r"\d{0,4}|on|off|yes|no|true|false", re.IGNORECASE)
# A shorter value would also be found inside ordinary words.
_LEAST_LENGTH = 6
_IN_ADDRESSES = [
    (re.compile(r"(?<=://)[^/\s]*@"), ""),
    (re.compile(r"(://[^/\s]+)/t/[^/\s]+"), r"\1"),  # conda's form of a token
    (re.compile(r"(?i)([?&][\w-]*(?:token|key|sig|signature|secret|password|credential)=)[^&\s]+"), rf"\1{HIDDEN}"),
]
_VALUE = r"""("[^"\n]{4,}"|'[^'\n]{4,}'|[^\s"',;]{4,})"""
_IN_LOGS = [
    # NAME=value and --name=value, as `env`, `set -x` and echoed commands show them.
    re.compile(rf"(?i)((?:{_WORDS}|api-key|(?:access|private|secret)[_-]key)=){_VALUE}"),
    re.compile(rf"""(?i)((?:{_WORDS}|api-key|(?:access|secret)[_-]key)["']: ){_VALUE}"""),  # in a printed dict
    re.compile(rf"(?i)(\s--(?:[\w-]*-)?(?:token|password|secret|api-key) (?!-)){_VALUE}"),
    re.compile(r"(\bcurl\b[^\n]{0,300}? (?:-u|--user) ['\"]?[^\s:]+:)([^\s'\"]+)"),
    re.compile(
        r"(?i)((?:authorization|private-token|x-api-key): (?:(?:bearer|basic|token) )?|\bbearer )([\w.+/=~-]{8,})"
    ),
    re.compile(
        r"()\b(gh[pousr]_\w{30,}|github_pat_\w{30,}|glpat-[\w-]{20,}|hf_[A-Za-z]{30,}|pypi-A[\w-]{50,}|AKIA\w{16})"
    ),
]


def redact(text: str) -> str:
    """Without the credentials in its addresses, and whatever else has the look of one."""
    for pattern, replacement in _IN_ADDRESSES:
        text = pattern.sub(replacement, text)
    for pattern in _IN_LOGS:
        text = pattern.sub(rf"\1{HIDDEN}", text)
    return text


class Secrets:
    """The secrets among some variables, which are then hidden wherever they stand."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        named = {name: text for name, text in variables.items() if _SECRET_NAME.search(name)}
        self._names = {name for name, text in named.items() if not _SWITCH.fullmatch(text)}
        values = {line.strip() for name in self._names for line in variables[name].splitlines()}
        for text in variables.values():
            values.update(re.findall(r"://(?:[^/\s:@]*:)?([^/\s]+)@", text))
        spellings = {spelling for value in values for spelling in (value, quote(value, safe=""), unquote(value))}
        self._values = sorted((text for text in spellings if len(text) >= _LEAST_LENGTH), key=len, reverse=True)

    def hide(self, text: str) -> str:
        text = redact(text)
        for value in self._values:
            text = text.replace(value, HIDDEN)
        return text

    def hide_variables(self, variables: Mapping[str, str]) -> dict[str, str]:
        return {name: HIDDEN if name in self._names else self.hide(text) for name, text in variables.items()}
