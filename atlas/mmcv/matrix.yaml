source: {pypi: mmcv}
matrix:
  torch: ["2.7", "2.10", "2.11", latest]  # one cell takes over half an hour of CPU time
sample: boundaries
build:
  lean: true
  env: {MMCV_WITH_OPS: "1"}
  requires: psutil
  conda: [libgl, libglib, libxcb]  # opencv-python loads these from the system
  timeout: 10800
profiles:
  ported:
    build:
      requires:
        - psutil
        - setuptools<82
    patches:
      - port.json
