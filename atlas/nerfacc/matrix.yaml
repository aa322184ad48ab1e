source: {pypi: nerfacc}
matrix:
  torch: ">=2.1"
sample: boundaries
build:
  lean: true
test: {pytest: tests, requires: [tqdm]}
profiles:
  ported:
    patches:
      - port.json
