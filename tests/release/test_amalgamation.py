"""The amalgamation stands in for an installed libagain."""
import shutil
from pathlib import Path

import pytest
from making import LANGUAGES, STRICT, USER, assert_works, files_under, make, run, tutorial_program


@pytest.fixture(autouse=True)
def copied(source, own_directory):
    make("amalgamation", source)
    shutil.copytree(source / "build/amalgamation", "again")


def test_its_two_main_files_alone_build_with_no_flags():
    for name in set(files_under("again")) - {"again.c", "again.h"}:
        Path("again", name).unlink()
    with tutorial_program("./a.out"):
        run("cc", "-I.", "app.c", "again/again.c")


@pytest.mark.parametrize(
    "header, function",
    [
        ("again.h", "again_run"),
        ("core.h", "again_reason_name"),
        ("guards.h", "again_budget_parse"),
        ("http.h", "again_http_is_safe"),
    ],
)
def test_each_header_works_alone(header, function):
    assert header in files_under("again")
    Path("one.c").write_text(f"#include <again/{header}>\nint main(void) {{ (void){function}; }}\n")
    run(*LANGUAGES[0], "-I.", "-fsyntax-only", "one.c")


def test_clang_finds_nothing_to_warn_of():
    run("clang", "-std=c11", *STRICT, "-c", "again/again.c")


def test_it_passes_the_unit_tests_and_links_with_cpp(source):
    run(*LANGUAGES[0], "-O2", "-flto", "-c", "again/again.c")
    run(*LANGUAGES[1], "-I.", USER, "-xnone", "again.o")
    assert_works("./a.out", is_shared=False)
    for test in sorted(source.glob("tests/unit/*/test_*.c")):
        if test.parent.name not in ("fleet", "keys", "proxy"):
            flags = ["-D_GNU_SOURCE", "-O2", "-flto", "-I.", f"-I{source}/tests/support"]
            run("cc", *flags, test, "again.o", "-lcmocka", "-lm")
            run("./a.out")
