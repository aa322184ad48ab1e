source: {pypi: fast-hadamard-transform}
matrix:
  torch: ">=2.7"
  arch: "9.0"
sample: boundaries
build:
  lean: true
