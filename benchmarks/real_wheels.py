"""`check` against the real loader, on published wheels under three releases of torch. It needs Python 3.12 on PATH."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from measure import KNOWNGOOD, uv

from knowngood.fetch.uv import cache_folder

TORCHES = ("2.5.1", "2.7.1", "2.11.0")
VISION, AUDIO = ["torchvision/_C.so", "torchvision/image.so"], ["torchaudio/lib/libtorchaudio.*so"]
# Each with the libraries that it can't do without. Of those that match one pattern, any will do.
WHEELS = {
    "autoawq-kernels==0.0.9": ["awq_ext.*.so"],
    "bitsandbytes==0.46.0": ["bitsandbytes/libbitsandbytes_cuda*.so"],
    "fairseq2n==0.4.6": ["fairseq2n/bindings.*.so"],
    "torch-tensorrt==2.7.0": ["torch_tensorrt/lib/libtorchtrt.so"],
    "torchao==0.7.0": ["torchao/_C.*so"],
    "torchao==0.11.0": ["torchao/_C.*so"],
    "torchaudio==2.5.1": AUDIO,
    "torchaudio==2.7.1": AUDIO,
    "torchaudio==2.11.0": AUDIO,
    "torchcodec==0.5": ["torchcodec/libtorchcodec_custom_ops*.so"],
    "torchrl==0.8.1": ["torchrl/_torchrl*.so"],
    "torchtext==0.18.0": ["torchtext/lib/libtorchtext.so"],
    "torchvision==0.17.2": VISION,
    "torchvision==0.20.1": VISION,
    "torchvision==0.26.0": VISION,
    "vllm-flash-attn==2.6.2": ["vllm_flash_attn_2_cuda.*.so"],
    "xformers==0.0.31": ["xformers/_C.so"],
    "xformers==0.0.35": ["xformers/_C.so"],
}
LOAD = """
import ctypes, glob, os, sys, sysconfig, torch

def loads(path):
    try:
        return bool(ctypes.CDLL(path, os.RTLD_NOW))
    except OSError as error:
        print(str(error).rpartition("/")[2])

found = [glob.glob(os.path.join(sysconfig.get_path("platlib"), pattern)) for pattern in sys.argv[1:]]
assert all(found), found
print(all(any(map(loads, paths)) for paths in found))
"""


def output(*argv: object) -> str:
    return subprocess.run(list(map(str, argv)), stdout=subprocess.PIPE, text=True).stdout


def compare(env: Path, torch: str, wheel: str) -> bool:
    name, python = wheel.partition("==")[0], env / "bin/python"
    uv("pip", "install", "--python", env, "--no-deps", wheel)
    *errors, said = output(python, "-W", "ignore", "-c", LOAD, *WHEELS[wheel]).splitlines()
    answers = [
        json.loads(output(*KNOWNGOOD, "check", env, *against, "--json"))["findings"]
        for against in (["--python", python], ["--torch", torch])
    ]
    uv("pip", "uninstall", "--python", env, name)
    agrees = all(str(not findings) == said for findings in answers)
    print(
        f"{'agrees' if agrees else 'DIFFERS':8}{wheel} under {torch}: {'loads' if said == 'True' else errors[-1][:90]}"
    )
    return agrees


def main(folder: Path) -> None:
    agreements = []
    for torch in TORCHES:
        uv("venv", "--no-python-downloads", "--python", "3.12", folder / torch)
        uv("pip", "install", "--python", folder / torch, f"torch=={torch}")
        agreements += [compare(folder / torch, torch, wheel) for wheel in WHEELS]
    print(f"{sum(agreements)} of {len(agreements)} agree, both with the installed torch and by the symbol index")


if __name__ == "__main__":
    sys.stdout.reconfigure(line_buffering=True)
    with tempfile.TemporaryDirectory(dir=cache_folder().parent) as scratch:
        main(Path(scratch))
