"""The plan for `install`: which torch, and where nothing works, the nearest request that would."""

import contextlib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet

from knowngood.diagnose.hosts import AssumedHost, Host
from knowngood.diagnose.package import Metadata
from knowngood.errors import UnavailableError
from knowngood.fetch.places import Places
from knowngood.progress import Progress
from knowngood.requirements import allows_torch_release, name_of, range_for
from knowngood.resolve.additions import Additions
from knowngood.resolve.choices import Chooser
from knowngood.resolve.commands import install_command
from knowngood.resolve.conflicts import Conflict
from knowngood.resolve.dependencies import Dependencies
from knowngood.resolve.other_torches import OfferedTorch, OtherTorches
from knowngood.resolve.plan import InstallPlan, PlannedPackage
from knowngood.resolve.request import InstallRequest, NeedsTorchError, SourceReader, UnsatisfiableError
from knowngood.resolve.resolver import Resolved
from knowngood.resolve.target import EnvironmentState
from knowngood.resolve.torch_builds import builds_that_suit
from knowngood.resolve.wheel_fit import WheelLimits
from knowngood.results.atlas import Atlas
from knowngood.versions import TorchVersion

_MOST_TORCHES_FOR_ADVICE = 8
_MEND_FIRST = "mend it first:\n  knowngood install --mend"


class InstallResolver:
    def __init__(
        self, environment: EnvironmentState, places: Places, atlas: Atlas, sources: SourceReader, progress: Progress
    ) -> None:
        self._environment = environment
        self._chooser = Chooser(environment, places, atlas, sources, progress)
        self._dependencies = Dependencies(environment, places.indexes)
        self._torches = OtherTorches(environment, places, WheelLimits.of(environment), progress)

    def resolve(self, request: InstallRequest) -> Resolved:
        try:
            return Resolved(self._plan(request))
        except UnsatisfiableError as error:
            conflict = error.conflict
            with contextlib.suppress(UnavailableError):  # the conflict stands without the advice
                conflict = replace(conflict, fix=conflict.fix or self._nearest_request(request, error.mentioned))
            return Resolved(conflicts=[conflict])

    def _plan(self, request: InstallRequest) -> InstallPlan:
        environment = self._environment
        if request.mending:
            return self._beside(request, self._host_after(request.mending), request.mending)
        wanted, own = range_for("torch", request.requirements), environment.host.torch
        if own and _admits(wanted, own):
            if environment.torch and environment.torch.loads is False:
                reason = f"the installed torch does not load: {environment.torch.why}"
                raise UnsatisfiableError(Conflict(("torch", "the environment"), reason, _MEND_FIRST))
            return self._beside(request, environment.host, InstallPlan())
        if own and not request.may_move_torch:
            reason = f"a requirements file asks for torch{wanted}, and your torch {own} stays unless you name another"
            command = install_command([*request.typed, f"torch{wanted}"])
            fix = f"take that line out of the file. Or replace your torch:\n  {command}"
            raise UnsatisfiableError(Conflict(("the requirements file", "torch"), reason, fix))
        if "torch" not in request.names:
            with contextlib.suppress(NeedsTorchError):
                plan = self._beside(request, environment.host, InstallPlan())
                if not any(map(_is_built_with_torch, plan.builds)):
                    return plan
        return self._with_another_torch(request, wanted & range_for("torch", request.constraints))

    def _beside(self, request: InstallRequest, host: Host, base: InstallPlan) -> InstallPlan:
        return Additions(request, self._environment, self._chooser, self._dependencies, host, base).plan()

    def _host_after(self, plan: InstallPlan) -> Host:
        if torch := plan.new_torch:
            return AssumedHost(torch, self._environment.python)
        environment = self._environment
        if environment.torch and environment.torch.loads is False:  # it will, once its CUDA wheels are back
            return AssumedHost(environment.host.torch, environment.python)
        return environment.host

    def _with_another_torch(self, request: InstallRequest, wanted: SpecifierSet) -> InstallPlan:
        """With no torch installed the newest comes first, and otherwise the nearest."""
        first_error = None
        for host, torch in self._torches_within(wanted):
            try:
                return self._beside(request, host, InstallPlan([torch]))
            except UnsatisfiableError as error:
                if "torch" not in error.mentioned:  # another torch would change nothing
                    raise
                first_error = first_error or error
        if first_error:
            reason = f"no torch suits all of this. With the first that was tried, {first_error.conflict.reason}"
            raise UnsatisfiableError(replace(first_error.conflict, reason=reason), first_error.mentioned)
        reason = self._torches.why_it_stays() or f"no index has a torch{wanted} for this Python, GPU and driver"
        raise UnsatisfiableError(Conflict(("torch", "this machine"), reason))

    def _torches_within(self, wanted: SpecifierSet) -> Iterator[OfferedTorch]:
        pins = [clause.version for clause in wanted if clause.operator == "==" and "*" not in clause.version]
        if not pins:
            for host, torch in self._torches.nearest_first():
                if host.torch and _admits(wanted, host.torch):
                    yield host, torch
            return
        pinned = TorchVersion.parse(pins[0])
        if len(pinned.numbers) == 2:
            pinned = replace(pinned, release=f"{pinned.release}.0")
        suiting = [] if pinned.build else builds_that_suit(pinned.release, self._environment.target)
        offers = itertools.chain.from_iterable(map(self._torches.exactly, [*suiting, pinned]))
        yield from itertools.islice(offers, 1)

    def _nearest_request(self, request: InstallRequest, mentioned: Sequence[str]) -> str:
        """Each way out is planned before it is named."""
        if request.mending:
            return ""
        for name in mentioned:
            if name != "torch" and (fix := self._with_another_release(request, name)):
                return fix
        if "torch" in mentioned and self._environment.host.torch:
            others = [each for each in request.requirements if name_of(each) != "torch"]
            for host, torch in itertools.islice(self._torches.nearest_first(), _MOST_TORCHES_FOR_ADVICE):
                with contextlib.suppress(UnsatisfiableError):
                    self._beside(replace(request, requirements=others), host, InstallPlan([torch]))
                    return _advice(request, "torch", f"torch=={host.torch}")
        return ""

    def _with_another_release(self, request: InstallRequest, name: str) -> str:
        """Of a package that is asked for in a range, or of an installed one that stands in the way."""
        asked = [each for each in request.requirements if name_of(each) == name]
        others = [each for each in request.requirements if name_of(each) != name]
        installed = self._environment.installed.get(name)
        if any(each.specifier for each in asked):
            loose = Requirement(str(asked[0]))
            loose.specifier = SpecifierSet()
        elif installed and installed.version and not asked:
            loose = Requirement(f"{name}!={installed.version.public}")
        else:
            return ""
        try:
            plan = self._plan(replace(request, requirements=[*others, loose]))
        except UnsatisfiableError:
            return ""
        versions = {package.name: package.version for package in plan.packages}
        version = versions.get(name) or str(installed.version if installed else "")
        loose.specifier, loose.marker = SpecifierSet(f"=={version.partition('+')[0]}"), None
        return _advice(request, name, str(loose))


def _admits(wanted: SpecifierSet, torch: TorchVersion) -> bool:
    if any("+" in clause.version for clause in wanted):
        return Metadata(requires=(Requirement(f"torch{wanted}"),)).admits(torch)
    return allows_torch_release(wanted, torch)


def _is_built_with_torch(package: PlannedPackage) -> bool:
    setup = package.source.snapshot.text("setup.py") if package.source else ""
    return "import torch" in setup or "from torch" in setup


def _advice(request: InstallRequest, name: str, requirement: str) -> str:
    replaced = {str(each) for each in request.requirements if name_of(each) == name}
    kept = [word for word in request.typed if _as_a_requirement(word) not in replaced]
    if replaced and len(kept) == len(request.typed):
        return f"this would work: {requirement} in place of {', '.join(sorted(replaced))} in your requirements file"
    return f"the nearest request that would work is:\n  {install_command([*kept, requirement])}"


def _as_a_requirement(word: str) -> str:
    with contextlib.suppress(ValueError):
        return str(Requirement(word))
    return word
