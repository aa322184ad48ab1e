source: {pypi: transformer-engine-torch}
matrix:
  torch: ">=2.7"
sample: boundaries
build:
  lean: true
