"""The note on calls that fail only after the import."""

from types import SimpleNamespace

import pytest
from support.extensions import write_files

from knowngood.install.dropped_calls import notes_on_dropped_calls
from knowngood.versions import TorchVersion

FILES = {
    "seg/late.py": "from torch import jit\ndef make(net): return jit.script(net)",
    "seg/ported.py": "import torch\ndef make(net): return torch.jit._script.script(net)",
    "seg/careful.py": "import torch\ntry: script = torch.jit.script\nexcept AttributeError: script = None",
    "seg/old.py": "print 'jit'",
    "seg/test_late.py": "import torch\ntorch.jit.script(1)",
}


@pytest.mark.parametrize(("torch", "count"), [("2.16.0", 1), ("2.15.0", 0)])
def test_only_a_call_that_this_torch_would_fail_is_named(tmp_path, torch, count):
    copy = SimpleNamespace(root=write_files(tmp_path, FILES), modules={"seg": tmp_path / "seg"})
    trial = SimpleNamespace(host=SimpleNamespace(torch=TorchVersion(torch)), copies={"seg": copy})
    notes = notes_on_dropped_calls(trial, ["seg", "torch"])
    assert [note.partition(", and")[0] for note in notes] == ["seg calls TorchScript in seg/late.py"] * count
