torch: ">=2.4"
note: open3d.ml.torch is built for one torch, and was not tried
