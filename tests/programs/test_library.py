"""The libraries as a program outside the checkout sees them."""
import re
from pathlib import Path

import pytest
from support import BUILD, CC, ROOT, SANITIZERS, output_of

HELLO = """
#include <again/again.h>
#include <stdio.h>
static again_outcome once(const again_call *call, void *arg) {
    (void)call, (void)arg;
    return again_from_errno(0);
}
int main(void) {
    puts(again_reason_name(again_run(NULL, NULL, once, NULL, NULL)));
}
"""


def test_a_program_builds_with_pkg_config_and_runs(pkg_config):
    Path("hello.c").write_text(HELLO)
    output_of(*CC, "hello.c", *pkg_config("again"))
    assert output_of("./a.out") == "succeeded\n"


@pytest.mark.parametrize("target", ["again::again", "again::again-static"])
def test_a_program_builds_with_find_package_and_runs(installation, target):
    Path("hello.c").write_text(HELLO)
    Path("CMakeLists.txt").write_text(
        f"""
        cmake_minimum_required(VERSION 3.21)
        project(hello C)
        find_package(again 0.1 REQUIRED)
        add_executable(hello hello.c)
        target_link_libraries(hello {target})"""
    )
    output_of(
        "cmake",
        "-B",
        "out",
        f"-DCMAKE_PREFIX_PATH={installation}",
        f"-DCMAKE_C_COMPILER={CC[0]}",
        "-DCMAKE_C_FLAGS=" + " ".join(CC[1:]),
    )
    output_of("cmake", "--build", "out")
    assert output_of("out/hello") == "succeeded\n"


def test_the_core_uses_no_clock_sleep_or_allocator():
    objects = list(BUILD.glob("src/CMakeFiles/again-objects.dir/core/*.o"))
    used = set(output_of("nm", "--undefined-only", "--format=just-symbols", *objects).split())
    defined = set(output_of("nm", "--defined-only", "--format=just-symbols", *objects).split())
    harmless = re.compile(
        r"(__)?(mem(chr|cmp|cpy|set)|bcmp|str(n?len|cmp|tod)|v?snprintf)(_chk)?"
        r"|__(asan|ubsan|tsan|gcov|stack_chk|u?(div|mod|divmod)di).*|_GLOBAL_.*"
    )
    assert {name for name in used - defined if not harmless.fullmatch(name)} == {"again_entropy"}


# A sanitizer has an allocator and system calls of its own.
if not SANITIZERS:

    def test_a_call_that_succeeds_makes_no_allocation_and_no_system_call(pkg_config):
        Path("quiet.c").write_text(
            """
            #include <again/again.h>
            #include <unistd.h>
            static char heap[1 << 16], *top = heap;
            void *malloc(size_t size) { return (top += size + 16) - size - 16; }
            static again_outcome once(const again_call *call, void *arg) {
                return again_from_errno(0);
            }
            int main(void) {
                char *before = top;
                getppid();
                for (int i = 0; i < 1000; i++)
                    again_run(NULL, NULL, once, NULL, NULL);
                getppid();
                return top != before;
            }"""
        )
        output_of(*CC, "quiet.c", *pkg_config("again"))
        output_of("strace", "-o", "trace", "./a.out")
        between = Path("trace").read_text().split("getppid")[1].splitlines()[1:]
        # Where the kernel cannot map its clock into the process, reading it is a system call.
        assert [line for line in between if not line.startswith("clock_gettime")] == []


def examples_in_the_docs():
    for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]:
        for number, code in enumerate(re.findall(r"(?ms)^```c\n(.*?)^```", page.read_text()), 1):
            yield pytest.param(code, id=f"{page.stem}-{number}")


@pytest.mark.parametrize("code", examples_in_the_docs())
def test_the_c_examples_in_the_docs_compile(pkg_config, code):
    Path("example.c").write_text(code)
    output_of(
        *CC,
        "-std=gnu11",
        "-Wall",
        "-Werror",
        "-shared",
        "-fPIC",
        "example.c",
        *pkg_config("again-curl", "again-keys-sqlite", "again-keys-postgres"),
    )
