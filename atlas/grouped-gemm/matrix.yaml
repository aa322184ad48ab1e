source: {pypi: grouped-gemm}
matrix:
  torch: ">=2.1"
  cutlass: pinned
sample: boundaries
build:
  lean: true
  env: {GROUPED_GEMM_CUTLASS: "1"}  # without it the project uses cuBLAS
test: {compare: checks.py}
profiles:
  ported:
    patches:
      - port.json
