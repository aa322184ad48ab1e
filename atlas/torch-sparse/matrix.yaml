source: {pypi: torch-sparse}
matrix:
  torch: ">=2.7"
  arch: "9.0"
sample: boundaries
build:
  lean: true
  requires: torch-scatter # it imports this, and does not declare it
profiles:
  ported:
    patches:
      - port.json
