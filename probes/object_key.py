"""What a compilation reads, and a key under which its object can be shared.

The key is the tools' identity, the commands that would run, and the output of every preprocessor
pass among them. For nvcc that is the host pass and each device pass: `nvcc -E` shows only one.
The files that those passes read count as they are too: a comment, a macro's name or an indentation
can decide whether a warning, and so an error, is given.
"""

from __future__ import annotations

import hashlib
import os
import re
import shlex
import subprocess
from typing import Mapping, NamedTuple

import compiler_args

_LINE_MARKER = re.compile(rb'\n# \d+ "([^"\n]+)"')
# Apart, because a pattern that starts with plain text is searched for far faster than alternatives are.
_READS_UNSEEN_FILES = [
    re.compile(text) for text in (rb"\.incbin", rb'\.include\s*\\"', rb"\n#\s*embed", rb"pch_preprocess")
]
_TEMPORARY = re.compile(r"[^\s\"=,]*tmpxft_[0-9a-f]+_[0-9a-f]+(-\d+)?")
# These read or write files that the key does not cover, or depend on the machine.
_UNSHAREABLE = re.compile(
    r"@|--?(fprofile|fauto-profile|fplugin|specs|coverage|ftest-coverage|gsplit-dwarf|save-temps|keep|include-pch"
    r"|Winvalid-pch|fmodule|fsanitize-(ignore|black)list|rdc|relocatable-device-code|dc$|device-c$|dlto|time|Wa,|Wp,"
    r"|fdump|fstack-usage|objtemp|odir|output-directory)|.*\bnative\b(?!/)|.*\.[gp]ch$"
)


class PreprocessorPass(NamedTuple):
    argv: list[str]
    path: str  # of its output


class CompilerInputs:
    """The passes' output stays in `scratch`."""

    def __init__(self, identity: str, aliases: Mapping[str, str], scratch: str) -> None:
        self._scratch = scratch
        self.passes: list[PreprocessorPass] = []
        self.headers: set[str] = set()
        self.shareable = True
        self._aliases = [(os.fsencode(path), name.encode()) for path, name in aliases.items()]
        self._digest = hashlib.sha256(identity.encode())

    @property
    def key(self) -> str:
        digest = self._digest.copy()
        for content in sorted(map(self._digest_of_file, filter(os.path.isfile, self.headers))):
            digest.update(content)
        return digest.hexdigest()

    def _digest_of_file(self, path: str) -> bytes:
        with open(path, "rb") as stream:
            return self._digest_of(os.fsencode(path) + stream.read())

    def _digest_of(self, content: bytes) -> bytes:
        # On the host each cell has folders of its own, whose names change no object's behaviour.
        for path, name in self._aliases:
            content = content.replace(path, name)
        return hashlib.sha256(content).digest()

    def add(self, content: bytes) -> None:
        self._digest.update(self._digest_of(content))

    def add_command(self, words: list[str]) -> None:
        words = compiler_args.without_preprocessor_flags(words)
        options = [word for word in words if word.startswith(("-", "@"))]
        # With -B, gcc takes its own programs from that folder, and the key does not cover them.
        _, tool_folders = compiler_args.split_off(words, "-B")
        tool_folders += [word[2:] for word in words if word.startswith("-B")]
        if any(map(_UNSHAREABLE.match, options)) or any(map(os.path.exists, tool_folders)):
            self.shareable = False
        self.add(os.fsencode("\0".join(words)))

    def add_pass(self, argv: list[str], env: dict[str, str] | None = None) -> None:
        self.passes.append(PreprocessorPass(argv, os.path.join(self._scratch, f"{len(self.passes)}.ii")))
        with open(self.passes[-1].path, "w+b") as output:  # through a pipe, megabytes come a page at a time
            status = subprocess.call(argv, stdin=subprocess.DEVNULL, stdout=output, stderr=subprocess.DEVNULL, env=env)
            output.seek(0)
            text = b"\n" + output.read()
        headers = {os.fsdecode(_unescaped(name)) for name in set(_LINE_MARKER.findall(text))}
        self.headers |= headers
        reads_more = any(pattern.search(text) for pattern in _READS_UNSEEN_FILES)
        if status or not headers or reads_more or _has_precompiled(headers):
            self.shareable = False
        self.add(text)


def _unescaped(name: bytes) -> bytes:
    """A line marker spells a file's name as a C string."""

    def letter(escape: re.Match[bytes]) -> bytes:
        is_octal = len(escape[1]) == 3
        return bytes([int(escape[1], 8)]) if is_octal else escape[1]

    return re.sub(rb"\\([0-7]{3}|.)", letter, name)


def _has_precompiled(headers: set[str]) -> bool:
    return any(os.path.exists(header + ".gch") for header in headers)


def read_host_compilation(inputs: CompilerInputs, tool: str, arguments: list[str]) -> None:
    arguments = compiler_args.without_outputs(arguments)
    inputs.add_command([os.path.basename(tool), *arguments])
    without_compiling = [word for word in arguments if word != "-c"]
    inputs.add_pass([tool, *without_compiling, "-E"])


def read_nvcc_compilation(inputs: CompilerInputs, nvcc: str, arguments: list[str]) -> None:
    arguments = compiler_args.without_outputs(arguments)
    added = shlex.split(" ".join(os.environ.get(f"NVCC_{end}_FLAGS", "") for end in ("PREPEND", "APPEND")))
    inputs.add_command([*arguments, *added])
    # With threads, a dry run looks for the output of steps that it did not take, and fails. The last value counts.
    one_thread = {**os.environ, "NVCC_APPEND_FLAGS": os.environ.get("NVCC_APPEND_FLAGS", "") + " --threads 1"}
    planned = subprocess.run([nvcc, "--dryrun", *arguments, "-o", "object.o"], capture_output=True, env=one_thread)
    env, passes = dict(os.environ), 0
    for line in os.fsdecode(planned.stderr).splitlines():
        if not line.startswith("#$ "):
            continue
        if setting := re.fullmatch(r"#\$ (\w+)=(.*)", line):
            if setting[1] in ("PATH", "LD_LIBRARY_PATH"):
                env[setting[1]] = setting[2]
            continue
        try:
            words = shlex.split(line[3:])
        except ValueError:
            inputs.shareable = False
            continue
        if "-E" in words and not any("tmpxft_" in source for source in compiler_args.sources_in(words)):
            inputs.add_pass(compiler_args.without_outputs(words), env)
            passes += 1
        steps = compiler_args.without_preprocessor_flags([_TEMPORARY.sub("TMP", word) for word in words])
        inputs.add(os.fsencode("\0".join(steps)))
    if planned.returncode or not passes:
        inputs.shareable = False
