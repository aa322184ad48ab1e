source: {pypi: torch-linear-assignment}
matrix:
  torch: ">=2.7"
sample: boundaries
build:
  lean: true
  env: {TLA_BUILD_LEGACY_CUDA: "1"}  # without it no CUDA code is built
