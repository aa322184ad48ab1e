"""Git repositories: fetched once into a mirror in the cache, and exported without `.git`."""

import posixpath
import re
import shutil
import tempfile
from pathlib import Path

from knowngood.errors import UnavailableError, UsageError
from knowngood.fetch import settings
from knowngood.fetch.offline import OFFLINE_FIX, is_offline
from knowngood.files import cache_root, digest_of, locked
from knowngood.process import run_tool
from knowngood.redaction import redact, without_logins

_PUBLIC_SSH = re.compile(r"(?:ssh://)?git@(github\.com|gitlab\.com|bitbucket\.org|codeberg\.org)[:/](.+)")
_MAX_SUBMODULE_DEPTH = 8
EMPTY_VARIABLE = "KNOWNGOOD_EMPTY"  # for --config-env, which unlike -c takes a key with an = in it


def git(*arguments: str, cwd: Path | None = None, extra_env: dict[str, str] | None = None) -> str:
    if not shutil.which("git"):
        raise UnavailableError("git is not installed", "install git")
    env = settings.client_environment() | {"GIT_TERMINAL_PROMPT": "0", "GIT_OPTIONAL_LOCKS": "0", "LC_ALL": "C"}
    env[EMPTY_VARIABLE] = ""
    for inherited in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE"):  # set when we run from a git hook
        env.pop(inherited, None)
    argv = ["git", "-c", "protocol.ext.allow=never", "-c", "core.fsmonitor=false", *arguments]
    done = run_tool(argv, env | (extra_env or {}), cwd)
    if done.returncode:
        reason = " ".join(done.stderr.split())[:400]
        raise UnavailableError(redact(f"git failed: {reason}"), "check the address and the network")
    return done.stdout


def is_local(url: str) -> bool:
    return url.startswith("file://") or not re.match(r"[\w+.-]+://|[^/]+:", url)


def address(url: str, folder: Path) -> str:
    """A configured address, with a relative path taken from the config's folder."""
    if "://" in url or not is_local(url):
        return url
    return str((folder / Path(url).expanduser()).resolve())


def addresses_to_try(url: str) -> list[str]:
    """A public host's SSH address needs a key, and its HTTPS twin does not."""
    public = _PUBLIC_SSH.fullmatch(url)
    if not public:
        return [url]
    host, path = public.groups()
    return [f"https://{host}/{path}", url]


def relative_to(url: str, relative: str) -> str:
    """Resolve a submodule's `../name` as git does. urljoin knows neither ssh:// nor the form `host:path`."""
    host = re.match(r"[\w+.-]+://[^/]*|[^/]+:|", url)
    start = host[0] if host else ""
    return start + posixpath.normpath(posixpath.join(url.removeprefix(start), relative))


def canonical(url: str) -> str:
    """One spelling of an address as it is configured, whatever its credentials."""
    return without_logins(addresses_to_try(url)[0]).rstrip("/").removesuffix(".git")


class Repository:
    def __init__(self, url: str) -> None:
        self.url = url
        self.mirror = cache_root() / "downloads/git" / digest_of(without_logins(url))[:16]
        self._refreshed = False

    def _git(self, *arguments: str, extra_env: dict[str, str] | None = None) -> str:
        if not self.mirror.is_dir():
            self.mirror.parent.mkdir(parents=True, exist_ok=True)
            git("init", "--quiet", "--bare", str(self.mirror))
        return git(*arguments, extra_env={"GIT_DIR": str(self.mirror), **(extra_env or {})})

    def _fetch(self, *refspecs: str) -> None:
        if is_offline() and not is_local(self.url):
            if self.mirror.is_dir():  # as it was when it was last fetched
                return
            raise UnavailableError(redact(f"with --offline, {self.url} can't be had"), OFFLINE_FIX)
        # The address is passed each time, so that no credential is stored in the mirror.
        *first, last = addresses_to_try(self.url)
        options = ("fetch", "--quiet", "--force", "--prune", "--no-write-fetch-head", "--")
        with locked(self.mirror.with_suffix(".lock")):
            for url in first:
                try:
                    self._git(*options, url, *refspecs)
                    return
                except UnavailableError:
                    continue
            self._git(*options, last, *refspecs)

    def _refresh(self) -> None:
        if not self._refreshed:
            self._fetch("refs/heads/*:refs/heads/*", "refs/tags/*:refs/tags/*", "HEAD:refs/default")
            self._refreshed = True

    def _commit_of(self, ref: str) -> str | None:
        try:
            return self._git("rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}").strip()
        except UnavailableError:
            return None

    def find(self, ref: str) -> str | None:
        """The full hash that a commit, tag or branch has now."""
        is_full_hash = re.fullmatch(r"[0-9a-f]{40}", ref)
        if is_full_hash and self._commit_of(ref):
            return ref
        self._refresh()
        commit = self._commit_of("refs/default" if ref == "HEAD" else ref)
        if commit or not is_full_hash:
            return commit
        try:
            self._fetch(f"{ref}:refs/kept/{ref}")  # it is on no branch, as a pull request's commits are
        except UnavailableError:
            return None
        return self._commit_of(ref)

    def resolve(self, ref: str) -> str:
        if commit := self.find(ref):
            return commit
        raise UsageError(f"{redact(self.url)} has no commit, tag or branch `{ref}`")

    def tags(self) -> list[str]:
        self._refresh()
        return self._git("tag", "--list").split()

    def version_at(self, commit: str) -> str | None:
        return version_by_tags(self.mirror, commit)

    def commits_between(self, old: str, new: str) -> list[str]:
        """The first-parent commits after `old`, up to and including `new`, oldest first."""
        span = f"{self.resolve(old)}..{self.resolve(new)}"
        return self._git("rev-list", "--first-parent", "--ancestry-path", "--reverse", span).split()

    def export(self, commit: str, target: Path, depth: int = 0) -> None:
        """Write a commit's files, and its submodules', into a folder."""
        if not self.find(commit):
            raise UnavailableError(f"{redact(self.url)} no longer has commit {commit}", "run with --update")
        target.mkdir(parents=True, exist_ok=True)
        # Not `git archive`, which obeys export-ignore and so leaves out what a clone has.
        with tempfile.TemporaryDirectory() as scratch:
            env = {"GIT_INDEX_FILE": f"{scratch}/index", "GIT_WORK_TREE": str(target), "GIT_LFS_SKIP_SMUDGE": "1"}
            self._git("read-tree", commit, extra_env=env)
            self._git("checkout-index", "--all", "--force", extra_env=env)
        for path, url, pinned in self._submodules(commit, target):
            if depth >= _MAX_SUBMODULE_DEPTH or not (target / path).resolve().is_relative_to(target.resolve()):
                raise UsageError(f"submodule {path} leads outside the source, or is nested too deeply")
            Repository(url).export(pinned, target / path, depth + 1)

    def _submodules(self, commit: str, checkout: Path) -> list[tuple[str, str, str]]:
        """The path, address and pinned commit of each submodule."""
        pinned = {}
        for entry in filter(None, self._git("ls-tree", "-rz", commit).split("\0")):
            _mode, kind, sha, path = entry.split(None, 3)
            if kind == "commit":
                pinned[path] = sha
        submodules = []
        for path, url in submodule_urls(checkout).items():
            if url.startswith(("./", "../")):
                url = relative_to(self.url, url)
            if is_local(url) and not is_local(self.url):
                raise UsageError(f"submodule {path} of a remote repository names a folder of this machine")
            if path in pinned:
                submodules.append((path, url, pinned[path]))
        return submodules


def version_by_tags(folder: Path, commit: str = "HEAD") -> str | None:
    """1.2 at the tag v1.2, and 1.2.post3 three commits later."""
    try:
        described = git("describe", "--tags", "--long", "--match", "*[0-9]*", commit, cwd=folder)
    except UnavailableError:
        return None
    match = re.search(r"(\d+(?:\.\d+)+)-(\d+)-g\w+$", described.strip())
    if not match:
        return None
    return match[1] if match[2] == "0" else f"{match[1]}.post{match[2]}"


def submodule_urls(folder: Path) -> dict[str, str]:
    """Path to address, for each submodule that a folder's `.gitmodules` names."""
    listing = folder / ".gitmodules"
    if not listing.is_file() or listing.is_symlink():
        return {}
    urls = {}
    for section in re.split(r"(?m)^\s*\[submodule\b.*$", listing.read_text(errors="replace")):
        keys = dict(re.findall(r'(?m)^\s*(path|url)\s*=\s*"?(.*?)"?\s*$', section))
        if keys.keys() == {"path", "url"}:
            urls[keys["path"].rstrip("/")] = keys["url"]
    return urls
