source: {pypi: fairseq}
matrix:
  torch: ">=2.7"
sample: boundaries
build:
  lean: true
