"""A program does the same with its library's unreached declarations taken out. The library here is made of traps."""

import subprocess
import sys

import pytest
from support.project import FIXTURES

from knowngood.binary.elf import read_elf
from knowngood.resources import PROBES

INCLUDE = FIXTURES / "lean/include"
MAKE_LEAN = """
import sys
from lean_text import made_lean
sys.stdout.buffer.write(made_lean(sys.stdin.buffer.read(), [sys.argv[1].encode()]))
"""

# Each program, and what it prints. Most would also compile without the declaration that decides this.
PROGRAMS = {
    "a later overload": ("", "puts(at::pick(1));", "int"),
    "an overload in an open namespace": ("", "puts(torch::pick(1));", "int"),
    "an overload by a directive": ('using namespace at; auto pick(...) { return "own"; }', "puts(pick(1));", "int"),
    "an overload through an alias": ("namespace n = at::deep; auto f() { return n::inner(1); }", "puts(f());", "int"),
    "an overload by its argument": ("auto describe(...) { return \"own\"; }", "puts(describe(at::make_far()));", "far"),
    "a later overload from a template": ("", "puts(at::announce(at::make_far()));", "far"),
    "a friend from a template": ("", "puts(at::announce(at::Friendly()));", "friend"),
    "a specialization for a type that is never spelled": ("", "puts(at::name_of(at::make_far()));", "Far"),
    "a specialization through an alias": ("", "puts(at::name_of(at::Box<long>()));", "Longs"),
    "a specialization for a member's alias": ("", "puts(at::name_of(short()));", "Holder::Unused"),
    "a specialization for a standard type": ("", "puts(at::name_of(std::pair<int, int>()));", "std::pair"),
    "a specialization for an enum": ("", "puts(at::name_of(at::modes::Lone::one));", "enum"),
    "a specialization for an incomplete type": ("", "puts(at::name_of_early_pointer());", "Late*"),
    "a specialization of a function": ("", "puts(at::spell<int>());", "int"),
    "a specialization of the standard library": ("", "printf(\"%zu\\n\", hashed(at::make_far()));", "7"),
    "a member that a template detects": ("", "puts(at::has_extra(at::Rich()));", "yes"),
    "an override that does not say so": ("", "puts(at::ask(at::Quiet()));", "quiet"),
    "an override of a standard class": ("", "const std::exception& e = at::Error(); puts(e.what());", "ours"),
    "a type that is completed later": ("", "puts(kind(at::make_derived()));", "base"),
    "a conversion to a type that is completed later": ("", "puts(at::take(1));", "converted"),
    "an operator": ("", "puts(at::make_far() + 1);", "plus"),
    "a range": ("", "for (auto each : at::Range()) puts(each);", "only"),
    "a definition after its use": ("", "puts(at::uses_later());", "later"),
    "a friend from above": ("", "puts(at::Peeker::can_see<at::Shy>(0));", "yes"),
    "data that nobody names": ("", "printf(\"%zu\\n\", sizeof(at::Layout));", "48"),
    "variables with constructors": ("", "printf(\"%d\\n\", started);", "4"),
    "macros": ("", "puts(PASTED(pi, ck)(1));", "int"),
    "__has_include": ("#if __has_include(<ATen/traps.h>)\n#define FOUND \"yes\"\n#endif", "puts(FOUND);", "yes"),
    "line numbers": ("", "printf(\"%d\\n\", at::line_in_header() - LINE_IN_HEADER);", "1"),
}  # fmt: skip
FRAME = """
#include <cstdio>
int started;
#include <ATen/traps.h>
template <class T> size_t hashed(T value) {{ return std::hash<T>()(value); }}
const char* kind(const void*) {{ return "unknown"; }}
const char* kind(const at::Base*) {{ return "base"; }}
{before}
int main() {{ {body} }}
"""


def run(*argv, stdin=b"", cwd=None):
    done = subprocess.run(list(map(str, argv)), input=stdin, capture_output=True, cwd=cwd)
    assert done.returncode == 0, done.stderr.decode()
    return done.stdout


@pytest.fixture
def gxx(layers):
    return layers["compiler"] / "tools/g++"


def lean_text_of(program, gxx):
    text = run(gxx, "-std=c++17", "-I", INCLUDE, "-E", "-x", "c++", "-", stdin=program.encode())
    return run(sys.executable, "-Bc", MAKE_LEAN, f"{INCLUDE}/", stdin=text, cwd=PROBES)


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_keeps(name, gxx, tmp_path):
    before, body, expected = PROGRAMS[name]
    text = lean_text_of(FRAME.format(before=before, body=body), gxx)
    assert b"never_named" not in text
    run(gxx, "-std=c++17", "-x", "c++-cpp-output", "-", "-static-libstdc++", "-o", tmp_path / "program", stdin=text)
    assert run(tmp_path / "program").decode() == f"{expected}\n"


def test_an_explicit_instantiation_keeps_every_member(gxx, tmp_path):
    text = lean_text_of("extern int started;\n#include <ATen/traps.h>\ntemplate struct at::Box<char>;", gxx)
    run(gxx, "-std=c++17", "-c", "-x", "c++-cpp-output", "-", "-o", tmp_path / "box.o", stdin=text)
    assert "_ZN2at3BoxIcE15only_for_othersEv" in read_elf(tmp_path / "box.o").definitions()
