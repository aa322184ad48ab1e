source: {pypi: spatial-correlation-sampler}
matrix:
  torch: ">=2.1"
sample: boundaries
build:
  lean: true
test: {compare: checks.py}
profiles:
  ported:
    patches:
      - port.json
