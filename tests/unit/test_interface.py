"""Every flag, config key and cause that a release offered is still there."""

import argparse
import importlib

import pytest
from support.release import RELEASE_1, RELEASE_2, interface_of

from knowngood.causes import CAUSES
from knowngood.report.schemas import config_schema

pytestmark = pytest.mark.parametrize("release", [RELEASE_1, RELEASE_2], ids=lambda path: path.name)


def test_every_command_keeps_its_flags(release):
    for command, options in interface_of(release)["options"].items():
        parser = argparse.ArgumentParser(add_help=False)
        importlib.import_module(f"knowngood.cli.{command}").configure(parser)
        today = {name: action for action in parser._actions for name in action.option_strings or [action.dest]}
        for name, was in options.items():
            takes_more = (was["values"], today[name].nargs) in [("None", "?"), ("?", "*")] and not name.startswith("-")
            assert takes_more or str(today[name].nargs) == was["values"], (command, name)
            assert set(today[name].choices or []) >= set(was["choices"]), (command, name)


def test_every_config_key_and_cause_is_still_known(release):
    was, today = interface_of(release)["config"], config_schema()
    assert was["properties"].keys() <= today["properties"].keys()
    for section, described in was["$defs"].items():
        assert described["properties"].keys() <= today["$defs"][section]["properties"].keys()
    assert set(was["$defs"]["KnownFailure"]["properties"]["cause"]["enum"]) <= CAUSES.keys()
