source: {pypi: megablocks}
matrix:
  torch: ">=2.7"
sample: boundaries
build:
  lean: true
