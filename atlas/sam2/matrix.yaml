source: {pypi: sam2}
matrix:
  torch: ">=2.1"
sample: boundaries
test: {compare: checks.py}
