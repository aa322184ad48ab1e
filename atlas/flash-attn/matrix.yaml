source: {pypi: flash-attn}
matrix:
  torch: "2.11"
  arch: "9.0"
  cutlass: pinned
build:
  env: {FLASH_ATTN_CUDA_ARCHS: "90"}
  timeout: 300  # a whole build takes hours on a small machine, so this only shows that it starts
