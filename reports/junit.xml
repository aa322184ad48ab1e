<?xml version='1.0' encoding='utf-8'?>
<testsuite name="int8_gemm" tests="16" failures="0" errors="0" skipped="12">
  <testcase classname="matrix" name="cuda12.6-torch2.7.1+cu126-cutlass3.5.1-gcc12" time="384.2" />
  <testcase classname="matrix" name="cuda12.6-torch2.7.1+cu126-cutlass3.5.1-gcc14" time="0">
    <skipped message="unsupported: nvcc 12.6 accepts gcc up to 13" />
  </testcase>
  <testcase classname="matrix" name="cuda12.6-torch2.7.1+cu126-cutlass4.2.0-gcc12" time="42.0" />
  <testcase classname="matrix" name="cuda12.6-torch2.7.1+cu126-cutlass4.2.0-gcc14" time="0">
    <skipped message="unsupported: nvcc 12.6 accepts gcc up to 13" />
  </testcase>
  <testcase classname="matrix" name="cuda12.6-torch2.11.0+cu130-cutlass3.5.1-gcc12" time="0">
    <skipped message="unsupported: torch 2.11.0+cu130 refuses to build with CUDA 12" />
  </testcase>
  <testcase classname="matrix" name="cuda12.6-torch2.11.0+cu130-cutlass3.5.1-gcc14" time="0">
    <skipped message="unsupported: nvcc 12.6 accepts gcc up to 13" />
  </testcase>
  <testcase classname="matrix" name="cuda12.6-torch2.11.0+cu130-cutlass4.2.0-gcc12" time="0">
    <skipped message="unsupported: torch 2.11.0+cu130 refuses to build with CUDA 12" />
  </testcase>
  <testcase classname="matrix" name="cuda12.6-torch2.11.0+cu130-cutlass4.2.0-gcc14" time="0">
    <skipped message="unsupported: nvcc 12.6 accepts gcc up to 13" />
  </testcase>
  <testcase classname="matrix" name="cuda13.0-torch2.7.1+cu126-cutlass3.5.1-gcc12" time="0">
    <skipped message="unsupported: torch 2.7.1+cu126 refuses to build with CUDA 13" />
  </testcase>
  <testcase classname="matrix" name="cuda13.0-torch2.7.1+cu126-cutlass3.5.1-gcc14" time="0">
    <skipped message="unsupported: torch 2.7.1+cu126 refuses to build with CUDA 13" />
  </testcase>
  <testcase classname="matrix" name="cuda13.0-torch2.7.1+cu126-cutlass4.2.0-gcc12" time="0">
    <skipped message="unsupported: torch 2.7.1+cu126 refuses to build with CUDA 13" />
  </testcase>
  <testcase classname="matrix" name="cuda13.0-torch2.7.1+cu126-cutlass4.2.0-gcc14" time="0">
    <skipped message="unsupported: torch 2.7.1+cu126 refuses to build with CUDA 13" />
  </testcase>
  <testcase classname="matrix" name="cuda13.0-torch2.11.0+cu130-cutlass3.5.1-gcc12" time="328.6">
    <skipped message="build-failed: cutlass-cuda-skew (known)">cutlass-cuda-skew: this CUTLASS uses a name that this CUDA toolkit does not have
  /opt/knowngood/cutlass/include/cutlass/cuda_host_adapter.hpp(145): error: identifier
      "PFN_cuTensorMapEncodeTiled" is undefined
  /opt/knowngood/cutlass/include/cutlass/cuda_host_adapter.hpp(146): error: identifier
      "PFN_cuTensorMapEncodeIm2col" is undefined
  fix: pair them by age: a newer CUTLASS for CUDA 13, or a newer toolkit for a new CUTLASS
  fault: this combination's</skipped>
  </testcase>
  <testcase classname="matrix" name="cuda13.0-torch2.11.0+cu130-cutlass3.5.1-gcc14" time="60.4">
    <skipped message="build-failed: cutlass-cuda-skew (known)">cutlass-cuda-skew: this CUTLASS uses a name that this CUDA toolkit does not have
  /opt/knowngood/cutlass/include/cutlass/cuda_host_adapter.hpp(145): error: identifier
      "PFN_cuTensorMapEncodeTiled" is undefined
  /opt/knowngood/cutlass/include/cutlass/cuda_host_adapter.hpp(146): error: identifier
      "PFN_cuTensorMapEncodeIm2col" is undefined
  fix: pair them by age: a newer CUTLASS for CUDA 13, or a newer toolkit for a new CUTLASS
  fault: this combination's</skipped>
  </testcase>
  <testcase classname="matrix" name="cuda13.0-torch2.11.0+cu130-cutlass4.2.0-gcc12" time="106.1" />
  <testcase classname="matrix" name="cuda13.0-torch2.11.0+cu130-cutlass4.2.0-gcc14" time="301.4" />
</testsuite>
