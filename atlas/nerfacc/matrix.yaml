source: {pypi: nerfacc}
matrix:
  torch: ">=2.1"
sample: boundaries
test: {pytest: tests, requires: [tqdm]}
profiles:
  ported:
    patches:
      - port.json
