"""Downloading on one machine for another that has no network, such as a cluster's compute node.

Layers, sources and wheels are in the cache anyway. This adds the indexes' answers, so that the same plan comes out.
"""

from enum import Enum, auto

OFFLINE_FIX = "run the same command with --download-only on a machine that has a network and this cache"


class Network(Enum):
    ON = auto()
    DOWNLOAD_ONLY = auto()  # every answer is kept
    OFF = auto()  # only those answers are given


_network = Network.ON


def use_network(network: Network) -> None:
    global _network
    _network = network


def network() -> Network:
    return _network


def is_offline() -> bool:
    return _network is Network.OFF
