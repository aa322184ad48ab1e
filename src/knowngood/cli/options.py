"""The options that several commands share, and the parsers of their values."""

import argparse
import re
import time
from pathlib import Path
from typing import get_args

from knowngood.errors import UsageError
from knowngood.fetch.offline import Network, use_network
from knowngood.platforms import HOST, PLATFORMS
from knowngood.sizes import LIMIT_VARIABLE, byte_size, limit_from_environment
from knowngood.verdicts import Required
from knowngood.versions import TorchVersion


def add_json(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print one JSON document, and all else on standard error")


def add_project(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-c", "--config", type=Path, default=Path("matrix.yaml"), help="default: matrix.yaml")
    parser.add_argument("--profile", metavar="NAME", help="apply one of the config's profiles")


def add_only(parser: argparse.ArgumentParser) -> None:
    text = "only these cells: torch=2.7.1,cuda=12.* or a cell id; repeat it for more"
    parser.add_argument("--only", metavar="SELECTOR", action="append", default=[], help=text)


def add_subset(parser: argparse.ArgumentParser) -> None:
    text = "run fewer cells: every feasible pair of values, or only where verdicts change; default: the config's"
    parser.add_argument("--sample", choices=("all", "pairwise", "boundaries"), help=text)
    parser.add_argument(
        "--shard", type=_shard, metavar="I/N", help="only the I-th of N parts; `merge` joins their results"
    )


def add_update(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--update", action="store_true", help="resolve every version again, and refresh the lock")


def add_out(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", type=Path, metavar="DIR", help="the results' folder; default: reports/ or reports/<profile>/"
    )


def add_engine(parser: argparse.ArgumentParser) -> None:
    text = "default: docker, where Docker or Podman answers, and else sandbox"
    parser.add_argument("--engine", choices=("docker", "sandbox", "host"), help=text)


def add_platform(parser: argparse.ArgumentParser, default: str) -> None:
    parser.add_argument("--platform", choices=PLATFORMS, help=f"the machine to answer for; default: {default}")


def require_own_platform(options: argparse.Namespace, option: str) -> None:
    if options.platform not in (None, HOST.name):
        raise UsageError(f"{option} is about this machine, which is not {options.platform}", "leave one of them out")


def add_jobs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--jobs", type=positive, metavar="N", help="compilers at once; default: one for each core")


def add_cache_limit(parser: argparse.ArgumentParser) -> None:
    text = f"keep the cache within this, such as 20GB; default: {LIMIT_VARIABLE}"
    parser.add_argument("--cache-limit", type=_cache_limit, default="", metavar="SIZE", help=text)


def add_network(parser: argparse.ArgumentParser) -> None:
    either = parser.add_mutually_exclusive_group()
    text = "only fill the cache, for a machine that shares it and has no network"
    either.add_argument("--download-only", action="store_true", help=text)
    either.add_argument("--offline", action="store_true", help="use no network, but what --download-only fetched")


def choose_network(options: argparse.Namespace) -> None:
    if options.download_only:
        use_network(Network.DOWNLOAD_ONLY)
    elif options.offline:
        use_network(Network.OFF)


def add_require(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--require",
        choices=get_args(Required),
        help="the least verdict that is good; clean is verified, with a whole audit and no hazard",
    )


def add_places(parser: argparse.ArgumentParser) -> None:
    text = "also take wheels from this page or folder; repeat it for more"
    parser.add_argument("-f", "--find-links", metavar="PLACE", action="append", default=[], help=text)
    text = "also take wheels from this index; repeat it for more"
    parser.add_argument("--extra-index-url", metavar="URL", action="append", default=[], help=text)


def add_env(parser: argparse._ActionsContainer, text: str) -> None:
    parser.add_argument("--env", nargs="?", const="", metavar="PYTHON", help=f"{text}; default: the Python on PATH")


def add_destination(parser: argparse.ArgumentParser) -> None:
    text = "the environment, by its interpreter or its folder; default: the active one, or else .venv"
    parser.add_argument("--env", metavar="ENV", help=text)
    text = "the GPU to work for, such as H100 or 9.0; repeat it for more. Default: this machine's"
    parser.add_argument("--gpu", action="append", default=[], metavar="GPU", help=text)


def results_folder(options: argparse.Namespace) -> Path:
    """Where `run` with these options writes. The config is not read, so stored results need none."""
    out: Path | None = getattr(options, "out", None)  # not every command has --out
    default: Path = options.config.parent / "reports" / (options.profile or "")
    return (out or default).resolve()


def deadline(options: argparse.Namespace) -> float | None:
    """When --budget runs out, by time.monotonic."""
    if options.budget is None:
        return None
    budget: float = options.budget
    return time.monotonic() + budget


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"([0-9]{1,4})/([0-9]{1,4})", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise argparse.ArgumentTypeError(f"{text!r} is not a shard from 1/N to N/N")
    return int(match[1]), int(match[2])


def positive(text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,4}", text) or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1 to 9999")
    return int(text)


def _cache_limit(text: str) -> int | None:
    return byte_size(text, "--cache-limit") if text else limit_from_environment()


def seconds(text: str) -> float:
    units = {"d": 86400, "h": 3600, "m": 60, "s": 1}
    part = r"([0-9]{1,9}(?:\.[0-9]+)?) ?(d|h|m|s)(?:ays?|ours?|rs?|in(?:ute)?s?|ec(?:ond)?s?)? ?"
    if not re.fullmatch(f"(?:{part})+", text.lower()):
        raise argparse.ArgumentTypeError(f"{text!r} is not a duration such as 90m, 2h or 1h30m")
    return sum(float(number) * units[unit] for number, unit in re.findall(part, text.lower()))


def torch_version(text: str) -> TorchVersion:
    version = re.sub(r"^(torch)?(==|-|v)?", "", text.strip().lower())
    if not re.fullmatch(r"\d{1,3}\.\d{1,3}[\w.+-]*|nightly(\+\w+)?", version, re.ASCII):
        raise argparse.ArgumentTypeError(f"{text!r} is not a torch version such as 2.7.1, 2.7.1+cu126 or nightly")
    return TorchVersion.parse(version)
