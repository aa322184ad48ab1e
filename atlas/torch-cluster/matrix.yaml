source: {pypi: torch-cluster}
matrix:
  torch: ">=2.1"
sample: boundaries
build:
  lean: true
profiles:
  gpu:
    test: {compare: checks.py}
