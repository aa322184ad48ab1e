source: {pypi: auto-gptq}
matrix:
  torch: "2.11"
  arch: "9.0"
