"""Where a build's time went, and what its maintainer could do about that."""

from collections import Counter

from knowngood.cell.job import Observations

_SLOWEST = 5
_MOST_NAMED = 3


def account_for_compiling(seen: Observations) -> None:
    records = [compilation.said for compilation in seen.compilations]
    seconds: Counter[str] = Counter()
    for record in records:
        seconds[" ".join(record.sources) or "(linking)"] += round(record.cpu_seconds)
    seen.spent(
        compiling=round(sum(record.cpu_seconds for record in records), 1),
        slowest=dict((+seconds).most_common(_SLOWEST)),
    )
    seen.record = seen.record.but(compiled=[name for record in records for name in record.sources])

    by_nvcc = (record for record in records if record.tool == "nvcc" and record.read_all_of_torch)
    if heavy := sorted({name for record in by_nvcc for name in record.sources if name.endswith(".cu")}):
        named = ", ".join(heavy[:_MOST_NAMED]) + (" and others" if len(heavy) > _MOST_NAMED else "")
        seen.note(
            f"nvcc parses all of torch/extension.h for {named}, which about triples a small file's time; include "
            "torch/types.h there, and keep the bindings in a .cpp file"
        )
