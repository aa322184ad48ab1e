"""`knowngood`, with cells that end at once with the example's result. What is left is a run's own bookkeeping."""

import contextlib

from measure import ROOT

from knowngood.cli.main import main
from knowngood.results.store import read_results
from knowngood.run import workers
from knowngood.run.session import Session

REAL = next(cell for cell in read_results(ROOT / "reports/results.json").cells if cell.verdict == "loads")
OBSERVED = {name: getattr(REAL, name) for name in ("verdict", "versions", "stages", "artifacts", "build_settings")}

if __name__ == "__main__":
    workers.run_cell = lambda _job, _workspace, start: start.but(result=start.result.but(**OBSERVED))
    Session.workspace = lambda *_: contextlib.nullcontext()
    raise SystemExit(main())
