source: {pypi: torch-cluster}
matrix:
  torch: ">=2.1"
sample: boundaries
