source: {pypi: transformer-engine-torch}
matrix:
  torch: ">=2.7"
sample: boundaries
build:
  lean: true
  device_code: none # its kernels are in transformer-engine-cu12 and -cu13, which are wheels
  requires: transformer-engine # the Python code, which loads those and then this
  conda: [cudnn, nccl, cuda-nvtx-dev, cuda-nvrtc-dev]
  imports: transformer_engine.pytorch
