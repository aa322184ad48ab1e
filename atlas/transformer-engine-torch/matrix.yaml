source: {pypi: transformer-engine-torch}
matrix:
  torch: ">=2.8"
  include: [{torch: "2.7", cuda: "12.8"}] # not every conda mirror has NVTX's headers for 12.6
sample: boundaries
build:
  lean: true
  device_code: none # its kernels are in transformer-engine-cu12 and -cu13, which are wheels
  requires: transformer-engine # the Python code, which loads those and then this
  conda: [cudnn, nccl, cuda-nvtx-dev, cuda-nvrtc-dev]
  imports: transformer_engine.pytorch
profiles:
  ported:
    patches:
      - port.json
