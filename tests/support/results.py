"""Made-up results, as input for the code that reads and renders results."""

import itertools

from knowngood.files import write_atomically
from knowngood.finding import Finding
from knowngood.model import Artifact, CellResult, Gpu, Results, Source, cell_id
from knowngood.results.atlas import AtlasEntry
from knowngood.results.atlas_wheels import TorchSearch, WheelImport, WheelRelease, WheelResults
from knowngood.results.gaps import with_gaps_described
from knowngood.results.store import as_json


def cell(axes, verdict, cause=None, text="it fails", **more):
    good = verdict in ("loads", "verified")
    archs = ["sm_90"] if axes.get("cuda", "") >= "13" else ["sm_80", "compute_80"]
    return CellResult(
        id=cell_id(axes),
        axes=axes,
        verdict=verdict,
        versions={**axes, **({"torch": axes["torch"] + "+cu126"} if "torch" in axes else {})},
        findings=[Finding(cause=cause, message=text, evidence=text, fix=text, blame="unknown")] if cause else [],
        artifacts=[Artifact(path="a.so", sha256="0", kind="module", archs=archs, runs_on=["9.0"])] if good else [],
        gpu=Gpu(name="NVIDIA H100", capability="9.0", driver="580", cuda="13.0") if verdict == "verified" else None,
        source=Source(commit="abcdef0123456"),
        tested_at="2026-01-02T03:04:05Z",
        **more,
    )


def _outcome(axes):
    if axes["cuda"] >= "13" and axes["cutlass"] <= "3.5.1":
        return "build-failed", "cutlass-cuda-skew"
    if axes["torch"] == "2.10.0" and axes["cuda"] == "12.6":
        return "error", "timeout"
    return ("verified" if axes["torch"] == "2.9.1" else "loads"), None


def grid(**more_axes):
    values = {
        "cuda": ["12.6", "12.8", "13.0", "13.2"],
        "torch": ["2.7.1", "2.9.1", "2.10.0"],
        "cutlass": ["3.4.1", "3.5.1", "3.8.0", "4.2.0"],
        "compiler": ["gcc-12", "clang-18"],
        **more_axes,
    }
    cells = [
        cell(axes, *_outcome(axes))
        for axes in (dict(zip(values, row, strict=True)) for row in itertools.product(*values.values()))
    ]
    return Results(project="demo", cells=cells[:-1], never_tested=[{"id": cells[-1].id, "axes": cells[-1].axes}])


def with_a_library_for_sm_80_alone():
    good = cell({"cuda": "12.6"}, "loads")
    old = Artifact(path="old.so", sha256="1", kind="library", archs=["sm_80"])
    return Results(project="demo", cells=[good.but(artifacts=[*good.artifacts, old])])


def atlas_entry(package="demo", **installation):
    """It loads up to torch 2.9, where it is verified, and fails with 2.11."""
    outcomes = {"2.7.1": ("loads",), "2.9.1": ("verified",), "2.11.0": ("build-failed", "removed-api", "<b>gone</b>")}
    observed = {"cuda": "12.6.85", "python": "3.12.1", "compiler": "gcc-13.4.0"}
    cells = [cell({"torch": torch}, *outcome) for torch, outcome in outcomes.items()]
    cells = [each.but(versions=each.versions | observed, source=Source(name=f"{package} 1.0")) for each in cells]
    gaps = [{"id": f"torch{torch}", "axes": {"torch": torch}} for torch in ("2.8.0", "2.10.0")]
    fields = {"package": package, "project": f"{package} 1.0", "installation": installation}
    return with_gaps_described(AtlasEntry(cells=cells, never_tested=gaps, **fields))


def wheel_results(package, works, requires=None, archs=("sm_80", "sm_120"), fails=None):
    """`works` and `fails` give the releases for each torch, and `requires` the requirements of each release."""
    imports, common = [], {"cuda": "12.8", "python": "3.12", "settings": "", "tested_at": "2026-01-02T03:04:05Z"}
    skew = Finding(cause="torch-version-skew", message="<b>for another</b>", evidence="", fix="", blame="combination")
    for torch, versions in works.items():
        imports += [WheelImport(version=each, torch=torch, verdict="loads", **common) for each in versions]
    for torch, versions in (fails or {}).items():
        failure = {"verdict": "unresolved", "findings": [skew], "error": "undefined symbol: x"}
        imports += [WheelImport(version=each, torch=torch, **failure, **common) for each in versions]
    releases = []
    for version in sorted({tried.version for tried in imports}):
        wheel = {"file": f"{package}-{version}.whl", "sha256": version, "pythons": ["3.10+"], "archs": list(archs)}
        releases.append(
            WheelRelease(name=package, version=version, requires=(requires or {}).get(version, []), **wheel)
        )
    searches = []
    for torch in {tried.torch for tried in imports}:
        why_none = None if works.get(torch) else "none works"
        searches.append(TorchSearch(torch=torch, newest=releases[-1].version, why_none=why_none))
    return WheelResults(wheels_of=package, searches=searches, releases=releases, imports=imports)


def small_atlas():
    """Two packages of wheels, of which `engine` pins `ops`, and one for old GPUs. `demo` is built from source."""
    requires = {"1": ["ops==1"], "2": ["ops==2", "numpy>=2"], "3": ["ops==9"]}
    return [atlas_entry().but(requires=["plots"], installed={"2.9.1": {"plots": "1", "numpy": "2.1"}})], [
        wheel_results("ops", {"2.7.1": "1", "2.9.1": "32", "2.11.0": "4"}, fails={"2.7.1": "4"}),
        wheel_results("engine", {"2.7.1": "1", "2.9.1": "2", "2.11.0": "3"}, requires),
        wheel_results("old", {"2.9.1": "1"}, {"1": ["numpy<2"]}, archs=["sm_80"], fails={"2.11.0": "1"}),
    ]


def write_atlas(folder, entries, wheels):
    for entry in entries:
        write_atomically(folder / entry.package / "results.json", as_json(entry))
    for results in wheels:
        write_atomically(folder / results.package / "imports.json", results.as_json())
    return folder
