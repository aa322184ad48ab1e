source: {pypi: causal-conv1d}
matrix:
  torch: ">=2.1"
  arch: "9.0"
sample: boundaries
build:
  lean: true
  workarounds: {narrow_gencode: true}  # only to save time: setup.py lists every architecture
test: {pytest: tests, requires: [einops]}
profiles:
  ported:
    patches:
      - port.json
