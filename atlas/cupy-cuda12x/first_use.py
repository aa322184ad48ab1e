from cupy.cuda import cublas, nvrtc  # noqa: F401

nvrtc.getVersion()  # it compiles nearly every kernel on first use
