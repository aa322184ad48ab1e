torch: ">=2.4"
note: it compiles its kernels on first use, which was not tried
