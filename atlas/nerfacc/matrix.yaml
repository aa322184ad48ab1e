source: {pypi: nerfacc}
matrix:
  torch: ">=2.1"
sample: boundaries
test: {pytest: tests}
profiles:
  ported:
    patches:
      - port.json
