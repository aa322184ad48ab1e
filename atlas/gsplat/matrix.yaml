source: {pypi: gsplat}
matrix:
  torch: ">=2.7"
  arch: "9.0"
sample: boundaries
build:
  lean: true
profiles:
  ported:
    patches:
      - port.json
