"""A Meson project that has again as a subproject gets the libraries that it links."""
import re
import shutil
from pathlib import Path

from making import (
    PARTS,
    USER,
    assert_works,
    complaint_of,
    files_under,
    hide_modules,
    libraries_in,
    run,
    save_from_the_manual,
    tutorial_program,
    write,
)

SETUP = ["meson", "setup", "out", "--libdir=lib", "--force-fallback-for=again"]


def write_project(source, text):
    shutil.copytree(source, "subprojects/again", ignore=shutil.ignore_patterns("build"))
    shutil.copy(USER, "user.c")
    shutil.copy(USER, "user.cpp")
    write("meson.build", text)


def build_and_install(*flags):
    run(*SETUP, "--fatal-meson-warnings", f"--prefix={Path.cwd()}/prefix", *flags)
    run("meson", "compile", "-C", "out", "-j2")
    run("meson", "install", "-C", "out")


def test_the_manuals_project_builds_one_library_and_installs_only_itself(git_url):
    save_from_the_manual(git_url, "meson.build", "subprojects/again.wrap")
    with tutorial_program("prefix/bin/app"):
        build_and_install()
    assert files_under("prefix") == ["bin/app"]
    assert libraries_in("out") == ["libagain.a"]


def test_a_cpp_project_installs_just_the_shared_libraries_that_it_links(source):
    version = run(source / "scripts/version").strip()
    write_project(
        source,
        f"""project('user', 'cpp', default_options: ['warning_level=3', 'werror=true'])
        needs = [dependency('again', version: '=={version}'), dependency('again-curl')]
        executable('app', 'user.cpp', dependencies: needs, install: true)""",
    )
    build_and_install()
    shutil.rmtree("out")
    assert_works("prefix/bin/app", is_shared=True, LD_LIBRARY_PATH="prefix/lib")
    installed = [re.sub(r"\.\d+$", "", name) for name in files_under("prefix")]
    assert installed == ["bin/app", "lib/libagain-curl.so", "lib/libagain.so"]
    exports = run("nm", "-Dj", "--defined-only", *Path("prefix/lib").iterdir()).split()
    headers = "".join(path.read_text() for path in source.glob("include/again/*.h"))
    assert "again_run" in exports
    assert [name for name in exports if name[-1] != ":" and f"{name}(" not in headers] == []


def test_every_library_links_both_shared_and_static(source):
    write_project(
        source,
        f"""project('user', 'c', default_options: 'default_library=both')
        subproject('again')
        foreach name, static : {{'shared': false, 'static': true}}
          needs = []
          foreach part : {PARTS}
            needs += dependency(part, static: static)
          endforeach
          executable(name, 'user.c', c_args: '-DEVERY_PART', dependencies: needs)
        endforeach""",
    )
    build_and_install()
    assert_works("out/shared", is_shared=True)
    assert_works("out/static", is_shared=False)


def test_a_missing_dependency_stops_only_a_project_that_needs_it(source, monkeypatch):
    hide_modules(monkeypatch, "hiredis")
    write_project(source, "project('user', 'c')\ndependency('again')\ndependency('again-fleet')")
    said = complaint_of(*SETUP)
    assert "Left out: libagain-fleet, for want of hiredis" in said and "libhiredis-dev" in said
    assert "meson.build:3:0: ERROR" in said


def test_by_itself_meson_installs_the_libraries_for_pkg_config(source, monkeypatch):
    hide_modules(monkeypatch, "hiredis", "libcurl", "libcrypto")
    shutil.copytree(source, ".", ignore=shutil.ignore_patterns("build"), dirs_exist_ok=True)
    build_and_install("-Ddefault_library=static")
    flags = run("pkg-config", "--cflags", "--libs", "again", PKG_CONFIG_PATH="prefix/lib/pkgconfig")
    run("cc", USER, *flags.split())
    assert_works("./a.out", is_shared=False)
