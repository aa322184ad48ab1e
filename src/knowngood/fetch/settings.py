"""The user's index, mirror, proxy and CA settings, read where pip, uv and conda keep them."""

import configparser
import contextlib
import os
import platform
import re
import sys
import tomllib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from knowngood.errors import UsageError
from knowngood.redaction import redact
from knowngood.requirements import applicable, name_of
from knowngood.text import decode

CONDA_CHANNEL = "conda-forge"

# See `use_environment`.
_environment: Path | None = None
_uv_project: Path | None = None


@dataclass(frozen=True)
class Indexes:
    """Where an installer looks for packages. The addresses hold their logins."""

    default: str | None = None  # None where it is not set
    extra: tuple[str, ...] = ()
    links: tuple[str, ...] = ()
    only_links: bool = False  # as with --no-index

    def followed_by(self, other: "Indexes") -> "Indexes":
        """The places of both, each once. This one's default wins."""
        extra = dict.fromkeys([*self.extra, *other.extra])
        links = dict.fromkeys([*self.links, *other.links])
        return Indexes(self.default or other.default, tuple(extra), tuple(links), self.only_links or other.only_links)


_given = Indexes()  # see `use_indexes`


def use_indexes(given: Indexes) -> None:
    """From now on these come before the configured ones, as a command line's or a requirements file's do for pip."""
    global _given
    _given = given


def use_environment(prefix: Path, uv_project: Path | None = None) -> None:
    """From now on, the settings are those that an installer would have if it were run here for that environment.

    They add that environment's pip.conf, and the uv settings of its own project, or else of the project around this
    folder. A matrix uses neither, since its results must not depend on where it was started.
    """
    global _environment, _uv_project
    _environment, _uv_project = prefix, uv_project


def _config_home() -> Path:
    return Path(os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config")


def _pip_setting(name: str) -> str | None:
    if value := os.environ.get("PIP_" + name.upper().replace("-", "_")):
        return value
    chosen = os.environ.get("PIP_CONFIG_FILE", "")
    if chosen == os.devnull:  # pip then reads no file at all
        return None
    files = [  # each overrides those before it
        "/etc/xdg/pip/pip.conf",
        "/etc/pip.conf",
        str(Path.home() / ".pip/pip.conf"),
        str(_config_home() / "pip/pip.conf"),
        str(Path(_environment or sys.prefix, "pip.conf")),
        chosen,
    ]
    parser = configparser.RawConfigParser()
    try:
        parser.read(files)
    except configparser.Error as error:
        raise UsageError(redact(f"pip's configuration can't be read: {error}")) from None
    for section in ("install", "global"):
        for key in (name, name.replace("-", "_")):
            if value := parser.get(section, key, fallback=None):
                return value
    return None


def _uv_configs() -> Iterator[dict[str, Any]]:
    """uv's settings from each of its files, the one with the highest priority first."""
    if chosen := os.environ.get("UV_CONFIG_FILE"):
        paths = [Path(chosen)]
    elif os.environ.get("UV_NO_CONFIG", "").lower() in ("1", "true", "yes"):
        paths = []
    else:
        paths = [*_uv_config_of_the_project(), _config_home() / "uv/uv.toml", Path("/etc/uv/uv.toml")]
    for path in filter(Path.is_file, paths):
        try:
            config = _checked_uv_config(_uv_table(path) or {})
        except ValueError as error:
            raise UsageError(f"{path} can't be read: {error}") from None
        yield config


def _uv_config_of_the_project() -> list[Path]:
    """As uv finds it: the nearest uv.toml, or the nearest pyproject.toml that has a table for uv."""
    if not _environment:
        return []
    start = _uv_project or Path.cwd()
    for folder in [start, *start.parents]:
        if (folder / "uv.toml").is_file():
            return [folder / "uv.toml"]
        with contextlib.suppress(OSError, ValueError):  # uv too goes past a pyproject.toml that it can't read
            if _uv_table(folder / "pyproject.toml") is not None:
                return [folder / "pyproject.toml"]
    return []


def _uv_table(path: Path) -> dict[str, Any] | None:
    """All of a uv.toml, or the [tool.uv] of a pyproject.toml."""
    tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    if path.name != "pyproject.toml":
        return tables
    tools = tables.get("tool")
    if isinstance(tools, dict) and isinstance(tools.get("uv"), dict):
        return dict(tools["uv"])
    return None


def _checked_uv_config(config: dict[str, Any]) -> dict[str, Any]:
    """Merges in the `pip` table. Raises ValueError where a key that we read is of the wrong type."""
    if not isinstance(config.get("pip", {}), dict):
        raise ValueError("`pip` must be a table")
    config = {**config, **config.get("pip", {})}
    indexes = config.get("index", [])
    if not isinstance(indexes, list) or not all(map(_is_an_index, indexes)):
        raise ValueError("`index` must be a list of tables, each with a `url`")
    for key in ("extra-index-url", "find-links", "constraint-dependencies"):
        addresses = config.get(key, [])
        if not isinstance(addresses, list) or not all(isinstance(address, str) for address in addresses):
            raise ValueError(f"`{key}` must be a list of strings")
    return config


def _is_an_index(table: object) -> bool:
    return isinstance(table, dict) and isinstance(table.get("url"), str) and isinstance(table.get("name", ""), str)


def _with_credentials(url: str, name: str) -> str:
    """Adds the login that uv would take from UV_INDEX_<NAME>_USERNAME and UV_INDEX_<NAME>_PASSWORD."""
    prefix = "UV_INDEX_" + re.sub(r"[^A-Z0-9]", "_", name.upper())
    user = os.environ.get(f"{prefix}_USERNAME", "")
    password = os.environ.get(f"{prefix}_PASSWORD", "")
    parts = urlsplit(url)
    if not (user or password) or "@" in parts.netloc:
        return url
    return parts._replace(netloc=f"{quote(user, safe='')}:{quote(password, safe='')}@{parts.netloc}").geturl()


def _named_index(text: str) -> str:
    """In uv's variables, an index may be written as NAME=URL."""
    named = re.fullmatch(r"([\w.-]+)=(.*)", text)
    return _with_credentials(named[2], named[1]) if named else text


def uv_indexes() -> Indexes:
    defaults = [_named_index(os.environ.get(name, "")) for name in ("UV_DEFAULT_INDEX", "UV_INDEX_URL")]
    extra: list[str] = []
    for name in ("UV_INDEX", "UV_EXTRA_INDEX_URL"):
        extra += map(_named_index, os.environ.get(name, "").split())
    links = [address for address in os.environ.get("UV_FIND_LINKS", "").split(",") if address]
    for config in _uv_configs():
        for index in config.get("index", []):
            address = _with_credentials(index["url"], index.get("name", ""))
            if index.get("default"):
                defaults.append(address)
            elif index.get("format") == "flat":
                links.append(address)
            elif not index.get("explicit"):
                extra.append(address)
        defaults.append(str(config.get("index-url", "")))
        extra += config.get("extra-index-url", [])
        links += config.get("find-links", [])
    defaults = [address for address in defaults if address]
    only_links = any(config.get("no-index") is True for config in _uv_configs())
    return Indexes(defaults[0] if defaults else None, tuple(extra), tuple(links), only_links)


def pip_indexes() -> Indexes:
    extra = _pip_setting("extra-index-url") or ""
    links = _pip_setting("find-links") or ""
    only_links = (_pip_setting("no-index") or "").lower() in ("1", "true", "yes", "on")
    return Indexes(_pip_setting("index-url"), tuple(extra.split()), tuple(links.split()), only_links)


def pinned_indexes() -> dict[str, str]:
    """By package: the one index that `[tool.uv.sources]` lets it come from."""
    configs = list(_uv_configs())
    addresses = {}
    for config in reversed(configs):
        for index in config.get("index", []):
            addresses[index.get("name")] = _with_credentials(index["url"], index.get("name", ""))
    pinned: dict[str, str] = {}
    for config in configs:
        sources = config.get("sources")
        for name, choices in sources.items() if isinstance(sources, dict) else ():
            # A list has a source for each platform or extra.
            for source in choices if isinstance(choices, list) else [choices]:
                if isinstance(source, dict) and source.get("index") in addresses and _is_for_linux(name, source):
                    pinned.setdefault(name_of(name), addresses[source["index"]])
    return pinned


def _is_for_linux(name: str, source: dict[str, Any]) -> bool:
    marker = source.get("marker")
    return not marker or bool(applicable([f"{name}; {marker}"], platform.python_version()))


def constraints() -> list[str]:
    """The lines with which the user limits what pip or uv may install. A file at a URL is not read."""
    lines = []
    for config in _uv_configs():
        lines += config.get("constraint-dependencies", [])
    files = f"{_pip_setting('constraint') or ''} {os.environ.get('UV_CONSTRAINT', '')}".split()
    for path in filter(Path.is_file, map(Path, files)):
        lines += [re.split(r"(^|\s)(#|--)", line)[0].strip(" \\") for line in decode(path.read_bytes()).splitlines()]
    return lines


def indexes() -> Indexes:
    """The indexes of both installers, uv's first."""
    return _given.followed_by(uv_indexes()).followed_by(pip_indexes())


def default_index() -> str:
    from pypi_simple import PYPI_SIMPLE_ENDPOINT

    return indexes().default or str(PYPI_SIMPLE_ENDPOINT)


def extra_indexes() -> list[str]:
    return list(indexes().extra)


def _conda_setting(name: str) -> Any:
    import yaml

    if value := os.environ.get("CONDA_" + name.upper()) or os.environ.get("MAMBA_" + name.upper()):
        return value
    files = [  # the first that has the setting decides
        Path(os.environ.get("CONDARC", "")),
        Path.home() / ".mambarc",
        Path.home() / ".condarc",
        Path.home() / ".conda/.condarc",
        _config_home() / "conda/.condarc",
        Path("/etc/conda/.condarc"),
    ]
    for path in filter(Path.is_file, files):
        try:
            config = yaml.safe_load(path.read_text())
        except yaml.YAMLError as error:
            raise UsageError(redact(f"{path} can't be read: {error}")) from None
        if isinstance(config, dict) and name in config:
            return config[name]
    return None


def conda_channel() -> str:
    """conda-forge's address at the user's mirror, or its bare name for the client's default."""
    mirrors, custom = _conda_setting("mirrored_channels"), _conda_setting("custom_channels")
    if isinstance(mirrors, dict) and mirrors.get(CONDA_CHANNEL):
        return str(mirrors[CONDA_CHANNEL][0])
    if isinstance(custom, dict) and custom.get(CONDA_CHANNEL):
        root = custom[CONDA_CHANNEL]
    else:
        root = _conda_setting("channel_alias")
    if not root:
        return CONDA_CHANNEL
    return f"{str(root).rstrip('/')}/{CONDA_CHANNEL}"


def ca_bundle() -> str | None:
    candidates = [_pip_setting("cert")]
    candidates += [os.environ.get(name) for name in ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")]
    candidates.append(_conda_setting("ssl_verify"))  # a path, or else true or false
    for path in candidates:
        if isinstance(path, str) and Path(path).is_file():
            return path
    return None


def proxies() -> dict[str, str]:
    """Proxies that only pip's or conda's files name. Every client reads the usual variables by itself."""
    if any(os.environ.get(name) for name in ("HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy", "ALL_PROXY")):
        return {}
    if proxy := _pip_setting("proxy"):
        return {"http": proxy, "https": proxy}
    servers = _conda_setting("proxy_servers")
    if not isinstance(servers, dict):
        return {}
    return {scheme: str(url) for scheme, url in servers.items() if scheme in ("http", "https")}


def client_environment() -> dict[str, str]:
    """The variables that carry those settings to uv, rattler and git."""
    env = dict(os.environ)
    for scheme, url in proxies().items():
        env[f"{scheme}_proxy"] = url
    if bundle := ca_bundle():
        env["SSL_CERT_FILE"] = bundle
    if not uv_indexes().default and (index := _pip_setting("index-url")):
        env["UV_DEFAULT_INDEX"] = index
    if _given.default:
        env["UV_DEFAULT_INDEX"] = _given.default
    if _given.links:
        env["UV_FIND_LINKS"] = ",".join(indexes().links)
    if extra := _pip_setting("extra-index-url"):
        env.setdefault("UV_EXTRA_INDEX_URL", " ".join(extra.split()))
    if hosts := _pip_setting("trusted-host"):
        env.setdefault("UV_INSECURE_HOST", " ".join(hosts.split()))
    return env
