"""The secrets in an address: its login, its query, and a token in its path."""

import os
import re
from collections.abc import Iterator

_SHORTEST_VALUE = 8  # a shorter one may be an ordinary word, such as a package's name


def secrets_in(address: str, is_repository: bool = False) -> Iterator[str]:
    """The parts of an address that could be secrets. A local path has none."""
    if address.startswith(("/", ".", "~", "file:")) or os.path.exists(address):
        return
    login, _, place = address.split("://", 1)[-1].rpartition("@")
    if re.match(r"[^/:]+/|([^/:]*\.[^/:]*|localhost):\d+/", login):  # a host, so this @ is in the path
        login, place = "", f"{login}@{place}"
    if login:
        yield from _secrets_in_login(login)
    path, _, query = place.partition("?")
    if not is_repository:  # a repository's path is a name that people chose
        yield from filter(_looks_like_a_token, path.split("/")[1:])
    for parameter in query.split("&"):
        value = parameter.rpartition("=")[2]
        if len(value) >= _SHORTEST_VALUE:
            yield value


def without_login(address: str) -> str:
    scheme, separator, rest = address.partition("://")
    host, slash, path = rest.partition("/")
    return f"{scheme}{separator}{host.rpartition('@')[2]}{slash}{path}"


def _secrets_in_login(login: str) -> Iterator[str]:
    user, colon, password = login.partition(":")
    if colon or len(user) >= _SHORTEST_VALUE:
        yield login
    if len(password) >= _SHORTEST_VALUE:
        yield password
    # A client ends the host's name at these, and then quotes a piece of the password as a wrong port.
    pieces = re.split(r"[/?#]", password)
    if len(pieces) > 1:
        yield from pieces


def _looks_like_a_token(folder: str) -> bool:
    """Some hosts take a token as a folder of the path. Forty hexadecimal digits are a commit, and sixty PyPI's hash."""
    if re.fullmatch(r"[0-9a-f]{32,}", folder):
        return len(folder) not in (40, 60)
    if "." in folder:  # a version or a file's name
        return False
    for word in re.findall(r"[A-Za-z0-9]{12,}", folder):
        # Random text keeps switching between small letters, capitals and digits.
        switches = re.findall(r"[a-z](?=[A-Z\d])|[A-Z](?=\d)|\d(?=[A-Za-z])", word)
        has_letters_and_digits = not word.isalpha() and not word.isdigit()
        if len(switches) >= 4 or (len(word) >= 16 and has_letters_and_digits):
            return True
    return False
