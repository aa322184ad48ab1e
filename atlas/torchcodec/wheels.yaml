torch: ">=2.4"
conda: [ffmpeg=7]
