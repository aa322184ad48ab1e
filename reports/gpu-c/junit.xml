<?xml version='1.0' encoding='utf-8'?>
<testsuite name="int8_gemm" tests="3" failures="0" errors="0" skipped="0">
  <testcase classname="matrix" name="cuda11.8-cutlass4.2.0-sm90" time="110.3">
    <system-out>the audit did not run default-stream: a test does not use torch's GPU, or passes only on the default stream
the audit did not run allocator, poison, inputs, layouts, float64, busy-stream, wide, huge: it needs torch</system-out>
  </testcase>
  <testcase classname="matrix" name="cuda12.6-cutlass4.2.0-sm90" time="151.5">
    <system-out>the audit did not run default-stream: a test does not use torch's GPU, or passes only on the default stream
the audit did not run allocator, poison, inputs, layouts, float64, busy-stream, wide, huge: it needs torch</system-out>
  </testcase>
  <testcase classname="matrix" name="cuda13.0-cutlass4.2.0-sm90" time="116.1">
    <system-out>the audit did not run default-stream: a test does not use torch's GPU, or passes only on the default stream
the audit did not run allocator, poison, inputs, layouts, float64, busy-stream, wide, huge: it needs torch</system-out>
  </testcase>
</testsuite>
