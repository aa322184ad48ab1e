source: {pypi: deepspeed}
matrix:
  torch: ">=2.1"
sample: boundaries
build:
  lean: true
  jit:
    run: "from deepspeed.ops.op_builder import FusedAdamBuilder; FusedAdamBuilder().jit_load()"
test: {compare: checks.py}
