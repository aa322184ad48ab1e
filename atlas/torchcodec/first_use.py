import tempfile
from pathlib import Path

from torchcodec import decoders

VideoDecoder = getattr(decoders, "VideoDecoder", None) or decoders.SimpleVideoDecoder  # its name before 0.1

# The first decoder calls operators of torch that the import does not. This is one grey frame.
with tempfile.TemporaryDirectory() as folder:
    video = Path(folder, "grey.y4m")
    video.write_bytes(b"YUV4MPEG2 W64 H64 F25:1 Ip A1:1 C420jpeg\nFRAME\n" + b"\x80" * (64 * 64 * 3 // 2))
    VideoDecoder(str(video))[0]
