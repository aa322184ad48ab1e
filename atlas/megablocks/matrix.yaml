source: {pypi: megablocks}
matrix:
  torch: ["2.7.0", ">=2.7"]  # 0.10.0 allows only the first
sample: boundaries
build:
  lean: true
