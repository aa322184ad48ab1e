source: {pypi: grouped-gemm}
matrix:
  torch: ">=2.1"
sample: boundaries
test: {pytest: grouped_gemm/ops_test.py, requires: [absl-py, numpy]}
