source: {pypi: mamba-ssm}
matrix:
  torch: ">=2.7"
  arch: "9.0"
sample: boundaries
build:
  lean: true
  workarounds: {narrow_gencode: true}  # only to save time: setup.py lists every architecture
profiles:
  ported:
    patches:
      - port.json
