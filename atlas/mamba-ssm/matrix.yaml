source: {pypi: mamba-ssm}
matrix:
  torch: "2.11"
  arch: "9.0"
build:
  workarounds: {narrow_gencode: true}  # only to save time: setup.py lists every architecture
