source: {pypi: torch-scatter}
matrix:
  torch: ">=2.1"
sample: boundaries
test: {compare: checks.py}
