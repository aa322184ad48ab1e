source: {pypi: torchsort}
matrix:
  torch: ">=2.1"
sample: boundaries
build:
  lean: true
test: {compare: checks.py}
