"""`lookup PACKAGE --here`: the commands that install it into this machine's environment.

Where the package is installed and broken, they are the plan that `check --env` gives.
"""

from dataclasses import replace

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from knowngood.environment.checkup import check_environment
from knowngood.environment.environment import Environment
from knowngood.environment.machine import Machine
from knowngood.fetch.places import Places
from knowngood.progress import Progress
from knowngood.requirements import name_of
from knowngood.resolve.commands import render
from knowngood.resolve.lookup import WheelAnswer, WheelAnswers, look_up_wheels
from knowngood.resolve.resolver import Request, resolve
from knowngood.resolve.routes import commands_for_cell, install_toolkit
from knowngood.resolve.torch_builds import cuda_of
from knowngood.results.atlas import Atlas, AtlasEntry
from knowngood.results.atlas_wheels import WheelResults
from knowngood.results.lookup import Answer, Query, differences
from knowngood.versions import TorchVersion


class LookupHere:
    def __init__(
        self, wanted: Requirement, asked: Query, machine: Machine, places: Places, atlas: Atlas, progress: Progress
    ) -> None:
        """`asked` is what the command line says in place of what the machine has."""
        self._wanted, self._asked, self._machine = wanted, asked, machine
        self._atlas, self._progress = atlas, progress
        self._environment = Environment.of(machine.python, places)

    def for_atlas(self, entry: AtlasEntry, answer: Answer, query: Query) -> list[str]:
        """With the best match, or else with the nearest good cell, after the changes that lead to it."""
        if mending := self._mending():
            return mending
        cells, has = [*answer.matches, *answer.nearest], self._machine.query
        installed = self._environment.distributions.get(name_of(self._wanted))
        if not cells or (installed and installed.origin.address and not self._is_our_port(entry)):
            return []  # one from a folder, a file or a repository is not replaced by the index's
        changes = differences(cells[0], {name: value for name, value in has.items() if name in query})
        changes += [name for name in ("torch", "cuda") if name not in has]
        return commands_for_cell(entry, cells[0], changes, self._environment.target)

    def _is_our_port(self, entry: AtlasEntry) -> bool:
        installed = self._environment.distributions[name_of(self._wanted)]
        return bool(entry.ported) and installed.origin.address.endswith(f"/{entry.package}-{installed.version}")

    def for_wheels(
        self, query: Query, imported: WheelResults | None, known: WheelAnswers | None
    ) -> tuple[WheelAnswers, list[str]]:
        """`known` is the atlas's answer. It is not for a package that came from a folder, a file or a repository."""
        environment, answers = self._environment, known
        installed = environment.distributions.get(name_of(self._wanted))
        if not answers or (installed and installed.origin.address):
            places, target = environment.places, environment.target
            answers = look_up_wheels(self._wanted, query, places, self._progress, target, imported)
        commands, notes = self._mending(), answers.notes
        if not answers.matches:
            return answers, commands
        best, *others = answers.matches
        if not commands:
            commands, conflicts = self._installing(best)
            notes = [*notes, *conflicts]
        return replace(answers, matches=[best.but(install=commands), *others], notes=notes), commands

    def _mending(self) -> list[str]:
        """Nothing where the user asks about another release or another machine than the one that is here."""
        name, environment = name_of(self._wanted), self._environment
        if self._wanted.specifier or self._asked or name not in environment.distributions:
            return []
        statuses = [status for status in environment.packages if status.name == name]
        if not any(status.is_faulty or status.misses_the_gpu for status in statuses):
            return []
        checkup = check_environment(environment, self._atlas, self._progress)
        command = checkup.command_for(name)
        if not command:
            return []
        is_a_build = any(package.name == name for package in checkup.resolved.plan.builds)
        if is_a_build and "cuda" not in self._machine.query and environment.host.cuda:
            return [install_toolkit(environment.host.cuda), command]
        return [command]

    def _installing(self, match: WheelAnswer) -> tuple[list[str], list[str]]:
        """The commands, or else why installing it would break something."""
        environment, own = self._environment, self._environment.host.torch
        torch = TorchVersion.parse(match.axes["torch"])
        keeps_torch = own and own.release == torch.release and own.cuda == cuda_of(torch)
        request = Request({match.package: SpecifierSet(f"=={match.version}")}, None if keeps_torch else torch)
        resolved = resolve(request, environment.state(), environment.places, self._atlas, self._progress)
        if not resolved.conflicts and resolved.plan:
            return render(resolved.plan, environment.target.installer), []
        if resolved.failure or (resolved.conflicts[0].packages[0] == "torch" and not keeps_torch):
            # Its torch is on an index that we can't ask, and that the user may reach.
            return match.install, ["what else would change in this environment was not checked"]
        return [], [f"it can't be installed here: {conflict.reason}" for conflict in resolved.conflicts]
