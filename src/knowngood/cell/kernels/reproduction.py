"""A few lines of Python for what the project's own test shows. The replay writes its own, for one call."""

import textwrap

from knowngood.messages import KernelTests, Symptom

# A check's cases, without knowngood. It only calls the op, since the tool that starts it does the judging.
_CALL_EACH_CHECK = """\
import itertools, runpy, torch
for check in runpy.run_path({path!r})["CHECKS"].values():
    for shape, dtype in itertools.product(check["shapes"], check.get("dtypes", [None])):
        inputs = check["inputs"](shape, dtype)
        inputs = inputs if isinstance(inputs, tuple) else [inputs]
        inputs = [x.cuda() if torch.is_tensor(x) else x for x in inputs]
        if check.get("grad"):
            inputs[0].requires_grad_()
        out = check["op"](*inputs)
        if check.get("grad"):
            (out[0] if isinstance(out, tuple) else out).sum().backward()
torch.cuda.synchronize()"""
_TOOLS = {"launches": "memcheck", "allocator": "memcheck"}


def _the_test(tests: KernelTests) -> str:
    if tests.pytest is not None:
        return f"import pytest, shlex\npytest.main(shlex.split({tests.pytest!r}))"
    if tests.compare:
        return _CALL_EACH_CHECK.format(path=tests.compare)
    return f'import subprocess\nsubprocess.run(["bash", "-ec", {tests.run!r}])'


def reproduction_by_the_test(check: str, symptom: Symptom, tests: KernelTests) -> str:
    if symptom.effect == "empty":
        lines = [
            "import subprocess, sys  # pass the built library; the kernel's listing begins with EXIT",
            f'subprocess.run(["cuobjdump", "-sass", "-fun", {symptom.kernel!r}, sys.argv[1]])',
        ]
    elif symptom.effect == "default-stream":
        lines = [
            'import os; os.environ["CUDA_LAUNCH_BLOCKING"] = "1"  # or the race between the streams may hang a kernel',
            "import torch",
            "torch.cuda.set_stream(torch.cuda.Stream())",
            "with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:",
            textwrap.indent(_the_test(tests), "    "),
            'kernels = {(e.device_resource_id, e.name[:70]) for e in profile.events() if e.device_type.name == "CUDA"}',
            'print(*sorted(kernels), sep="\\n")  # each with its stream, which should be the same for all',
        ]
    else:
        tool = "initcheck" if symptom.effect == "fails-when-poisoned" else _TOOLS.get(check, check)
        command = f"PYTORCH_NO_CUDA_MEMORY_CACHING=1 compute-sanitizer --tool {tool} python THIS_FILE"
        lines = [f"# In the project's folder: {command}", _the_test(tests)]
    return "\n".join(lines)
