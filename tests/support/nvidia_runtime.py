"""What NVIDIA's container toolkit does to a starting container, with a stand-in driver.

nvidia_runtime.py FOLDER runtime|hook|update-cache ARGUMENTS. FOLDER holds the driver's files, and a file `mode`.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

LIBRARY = "libcuda.so.580.65.06"
HOSTS_LIBRARIES = "/usr/lib/x86_64-linux-gnu"
HOOK = "nvidia-container-runtime-hook"


def started_container():
    state = json.load(sys.stdin)
    return state["pid"], json.loads(Path(state["bundle"], "config.json").read_text())["root"]["path"]


def hook(folder, *_):
    """libnvidia-container: it enters the container's mounts, binds each file over an empty one, and runs ldconfig."""
    mode = (folder / "mode").read_text()
    if mode == "broken":
        sys.exit("nvidia-container-cli: initialization error: nvml error: driver/library version mismatch")
    if mode == "silent":
        return
    pid, root = started_container()
    libraries = HOSTS_LIBRARIES if os.path.exists(f"{root}/etc/debian_version") else "/usr/lib64"
    script = [f"mkdir -p {root}{libraries}"]
    for name, place in {"nvidia-smi": "/usr/bin", LIBRARY: libraries}.items():
        script += [f"touch {root}{place}/{name}", f"mount --bind -o ro {folder}/{name} {root}{place}/{name}"]
    script.append(f"/sbin/ldconfig -r {root} -f /etc/ld.so.conf -C /etc/ld.so.cache {libraries}")
    subprocess.run(["nsenter", f"--target={pid}", "--mount", "sh", "-ec", "; ".join(script)], check=True)


def runtime(folder, *arguments):
    """In CDI mode the hook gives way to mounts at the host's own paths, which runc makes."""
    if "create" in arguments and (folder / "mode").read_text() == "cdi":
        path = Path(arguments[arguments.index("--bundle") + 1], "config.json")
        spec = json.loads(path.read_text())
        hooks = spec.get("hooks", {}).get("prestart", [])
        if asked := [entry for entry in hooks if entry["path"].endswith(HOOK)]:
            hooks.remove(*asked)
            for name, place in {"nvidia-smi": "/usr/bin", LIBRARY: HOSTS_LIBRARIES}.items():
                options = ["ro", "nosuid", "nodev", "bind"]
                spec["mounts"].append(
                    {"source": f"{folder}/{name}", "destination": f"{place}/{name}", "options": options}
                )
            argv = [sys.executable, __file__, str(folder), "update-cache"]
            spec["hooks"]["createContainer"] = [{"path": argv[0], "args": argv}]
            path.write_text(json.dumps(spec))
    os.execvp("runc", ["runc", *arguments])


def update_cache(_):
    """`nvidia-cdi-hook update-ldcache`, which writes no cache where the image has none."""
    _, root = started_container()
    arguments = ["-C", "/etc/ld.so.cache"] if os.path.exists(f"{root}/etc/ld.so.cache") else ["-N"]
    if os.path.exists(f"{root}/etc/ld.so.conf.d"):
        Path(root, "etc/ld.so.conf.d/00-nvcr-1.conf").write_text(HOSTS_LIBRARIES + "\n")
    else:
        arguments.append(HOSTS_LIBRARIES)
    subprocess.run(["/sbin/ldconfig", "-r", root, "-f", "/etc/ld.so.conf", *arguments], check=True)


if __name__ == "__main__":
    steps = {"runtime": runtime, "hook": hook, "update-cache": update_cache}
    steps[sys.argv[2]](Path(sys.argv[1]), *sys.argv[3:])
