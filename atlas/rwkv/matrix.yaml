source: {pypi: rwkv}
matrix:
  torch: ">=2.1"
sample: boundaries
build:
  lean: true
  jit:
    - name: "wkv_cuda"
      sources: ["src/rwkv/cuda/wrapper.cpp", "src/rwkv/cuda/operators.cu", "src/rwkv/cuda/gemm_fp16_cublas.cpp"]
      cuda_cflags: ["--use_fast_math", "-O3", "--extra-device-vectorization"]
    - name: "wkv7s"
      sources: ["src/rwkv/cuda/rwkv7_op.cpp", "src/rwkv/cuda/rwkv7.cu"]
      cuda_cflags: ["-res-usage", "--use_fast_math", "-O3", "-Xptxas -O3", "--extra-device-vectorization", "-D_N_=64"]
    - name: "rwkv5"
      sources: ["src/rwkv/cuda/rwkv5_op.cpp", "src/rwkv/cuda/rwkv5.cu"]
      cuda_cflags: ["-res-usage", "--use_fast_math", "-O3", "-Xptxas -O3", "--extra-device-vectorization", "-D_N_=64"]
    - name: "rwkv6"
      sources: ["src/rwkv/cuda/rwkv6_op.cpp", "src/rwkv/cuda/rwkv6.cu"]
      cuda_cflags: ["-res-usage", "--use_fast_math", "-O3", "-Xptxas -O3", "--extra-device-vectorization", "-D_N_=64", "-D_T_=4096"]
    - run: "import sys; sys.path.insert(0, 'src'); import rwkv.model"  # `import rwkv` runs none of its code
profiles:
  ported:
    patches:
      - port.json
