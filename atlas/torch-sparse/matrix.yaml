source: {pypi: torch-sparse}
matrix:
  torch: "2.11"
  arch: "9.0"
