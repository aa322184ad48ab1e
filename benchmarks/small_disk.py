"""Four torch releases on a file system of a hosted runner's size, under the workflow's limit. It needs root."""

import shutil
import subprocess
import tempfile
import time
from os import environ
from pathlib import Path

import yaml
from measure import KNOWNGOOD

DISK_BYTES, LIMIT = 14 * 10**9, "10GB"
CONFIG = {
    "source": {"pypi": "torchsort==0.1.10"},
    "torch_index": "none",
    "matrix": {"torch": ["2.7", "2.9", "2.11", "latest"]},
}


def run_on(disk: Path) -> None:
    (disk / "matrix.yaml").write_text(yaml.safe_dump(CONFIG))
    env = environ | {"KNOWNGOOD_CACHE": str(disk / "cache")}
    subprocess.run([*KNOWNGOOD, "plan"], cwd=disk, env=env, check=True)
    peak = 0
    with subprocess.Popen([*KNOWNGOOD, "run", "--cache-limit", LIMIT], cwd=disk, env=env) as run:
        while run.poll() is None:
            peak = max(peak, shutil.disk_usage(disk).used)
            time.sleep(0.5)
    print(f"status {run.returncode}; at most {peak / 1e9:.1f} of {shutil.disk_usage(disk).total / 1e9:.1f} GB in use")


def main(folder: Path) -> None:
    image, disk = folder / "disk.img", folder / "disk"
    disk.mkdir()
    subprocess.run(["mkfs.ext4", "-q", "-m0", image, f"{DISK_BYTES >> 10}k"], check=True)
    subprocess.run(["mount", "-o", "loop", image, disk], check=True)
    try:
        run_on(disk)
    finally:
        subprocess.run(["umount", disk], check=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
