"""`make static` gives an `again` that needs no other file."""
import shutil
from pathlib import Path

import pytest
from making import attempt, complaint_of, files_under, run, write

# It fails twice, and counts its runs in a file.
FLAKY = r"""
#include <stdio.h>
int main(void)
{
    FILE *runs = fopen("runs", "a");
    fputc('.', runs);
    int is_busy = ftell(runs) < 3;
    fputs(is_busy ? "Busy busy\n" : "done\n", is_busy ? stderr : stdout);
    return is_busy;
}"""


@pytest.fixture(scope="module")
def static_again(git_url, tmp_path_factory):
    clone = tmp_path_factory.mktemp("clone")
    run("git", "clone", git_url, clone)
    done = attempt("make", "-C", clone, "static")
    assert (done.returncode, done.stderr) == (0, "")
    return clone / "build/static/bin/again"


@pytest.fixture
def in_empty_root(static_again, monkeypatch):
    """The start of a command that runs `again` where there is only that and /flaky."""
    if (probe := attempt("unshare", "--map-root-user", "--root=/", "true")).returncode != 0:
        pytest.skip(f"this user may not change the root: {probe.stderr}")
    Path("root").mkdir()
    shutil.copy(static_again, "root")
    write("flaky.c", FLAKY)
    run("cc", "-static", "flaky.c", "-o", "root/flaky")
    for name in ("HOME", "XDG_STATE_HOME", "TMPDIR"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("LC_ALL", "en_US.UTF-8")
    return ["unshare", "--map-root-user", "--root=root", "/again", "-p", "delay=1ms"]


def test_it_has_no_loader_no_libraries_and_no_symbols(static_again):
    facts = run("readelf", "--segments", "--dynamic", "--sections", static_again)
    assert "LOAD" in facts
    assert [word for word in ("INTERP", "NEEDED", ".symtab", ".debug") if word in facts] == []


def test_it_retries_in_an_empty_root(in_empty_root):
    assert run(*in_empty_root, "--", "/flaky") == "done\n"
    assert Path("root/runs").read_text() == "..."


def test_it_does_not_take_memory_in_place_of_a_tmpdir_that_was_asked_for(in_empty_root):
    said = complaint_of(*in_empty_root, "--", "/flaky", TMPDIR="/missing")
    assert "in /missing: No such file" in said


def test_it_matches_patterns_there(in_empty_root):
    assert "Busy busy" in complaint_of(*in_empty_root, "--stop-if", r"B(usy) b\1", "--", "/flaky")
    assert Path("root/runs").read_text() == "."


def test_it_finds_the_home_for_a_named_budget_in_the_password_file(in_empty_root):
    command = [*in_empty_root, "--budget", "shop", "--", "/flaky"]
    assert "there is no home directory" in complaint_of(*command)
    write("root/etc/passwd", "other:x:1:1::/other:\nroot:x:0:0::/home:\n")
    assert run(*command) == "done\n"
    assert files_under("root/home") == [".local/state/again/shop.budget"]


def test_a_compiler_with_no_static_c_library_gets_a_clear_error(source):
    write("compiler", '#!/bin/sh\ncase " $* " in *" -static "*) exit 1 ;; esac\nexec cc "$@"\n')
    Path("compiler").chmod(0o755)
    here = Path.cwd()
    said = complaint_of("make", "-C", source, "static", f"BUILD={here}", f"CC={here}/compiler")
    assert "cannot link statically. It needs a static C library" in said
