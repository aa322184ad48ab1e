torch: ">=2.4"
note: it needs libGL, libEGL, libX11 and libusb from your distribution. open3d.ml.torch is built for one torch, and was not tried
