"""Build the wheel of a project that needs no toolkit."""

from __future__ import annotations

import sys

from backend import config_settings, load_backend
from build_messages import PlainBuildJob
from jobs import read_job

if __name__ == "__main__":
    job = read_job(PlainBuildJob)
    sys.argv[:] = ["setup.py"]
    load_backend(job.wheel).build_wheel(job.products, config_settings(job.wheel))
