source: {pypi: optimum-quanto}
matrix:
  torch: ">=2.1"
sample: boundaries
build:
  lean: true
  jit:
    run: "from optimum.quanto.library.extensions.cuda import ext; ext.lib"
