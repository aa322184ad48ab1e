source: {pypi: mmcv}
matrix:
  torch: ["2.7", "2.10", "2.11", latest]  # one cell takes over half an hour
sample: boundaries
build:
  lean: true
  env: {MMCV_WITH_OPS: "1"}
  requires: psutil
  timeout: 10800
