"""The public headers and their macros compile as C++17, without a warning."""
import re

import pytest
from making import ROOT, STRICT, run, write

HEADERS = sorted(ROOT.glob("include/again/*.h"))
# Any other macro is used as a value.
USES = {"AGAIN_ALIGNED": "struct aligned { AGAIN_ALIGNED char bytes[8]; };"}


def program_for(headers):
    lines = [f"#include <again/{header.name}>" for header in headers]
    text = "".join(header.read_text() for header in headers)
    macros = dict(re.findall(r"(?m)^#define (AGAIN_\w+)(\(.*?\))? ", text))
    for name, parameters in macros.items():
        value = name + re.sub(r"\w+", "1", parameters)
        lines.append(USES.get(name, f"auto use_of_{name} = {value};"))
    return "\n".join(lines) + "\n"


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_each_header_alone_and_all_together(compiler):
    programs = {f"{header.stem}.cpp": program_for([header]) for header in HEADERS}
    programs["all.cpp"] = program_for(HEADERS)
    assert "AGAIN_MS(1)" in programs["all.cpp"]
    for name, text in programs.items():
        write(name, text)
    run(compiler, "-std=c++17", *STRICT, f"-I{ROOT}/include", "-fsyntax-only", *programs)
