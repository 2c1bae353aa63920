"""A CMake project that adds again gets the libraries that it links, and nothing else."""
import json
import re
import shutil
from pathlib import Path

import pytest
from making import (
    USER,
    assert_works,
    attempt,
    build_with_cmake,
    complaint_of,
    files_under,
    hide_modules,
    libraries_in,
    run,
    save_from_the_manual,
    tutorial_program,
    write,
)


def write_project(languages, body):
    shutil.copy(USER, "user.c")
    shutil.copy(USER, "user.cpp")
    head = f"cmake_minimum_required(VERSION 3.21)\nproject(user {languages})\n"
    write("CMakeLists.txt", head + body)


def test_the_manuals_project_builds_one_library_and_installs_only_itself(git_url):
    save_from_the_manual(git_url, "CMakeLists.txt")
    with tutorial_program("prefix/bin/app"):
        run("cmake", "-B", "out")
        run("cmake", "--build", "out", "-j2")
        run("cmake", "--install", "out", "--prefix", "prefix")
    assert files_under("prefix") == ["bin/app"]
    built = Path("out/_deps/again-build")
    assert libraries_in(built) == ["libagain.a"]
    assert all("again-objects.dir" in path.parts for path in built.rglob("*.o"))


def test_every_library_links_even_beside_the_parents_own_pkg_config_targets(source):
    build_with_cmake(
        f"""find_package(PkgConfig)
        pkg_check_modules(SQLITE REQUIRED IMPORTED_TARGET GLOBAL libcrypto)
        add_subdirectory({source} again)
        pkg_check_modules(LIBCURL REQUIRED IMPORTED_TARGET GLOBAL libcrypto)"""
    )


def test_a_project_with_only_cpp_links_the_libraries_from_a_path_with_spaces(source):
    Path("third party").symlink_to(source)
    write_project(
        "CXX",
        """add_subdirectory("third party")
        foreach(kind "" -static)
          add_executable(app${kind} user.cpp)
          target_link_libraries(app${kind} again::again${kind})
        endforeach()""",
    )
    run("cmake", "-B", "out")
    run("cmake", "--build", "out", "-j2")
    assert_works("out/app", is_shared=True)
    assert_works("out/app-static", is_shared=False)


def test_no_setting_test_target_or_message_leaks_into_the_parent(source, monkeypatch):
    def configure(folder, addition):
        start = "enable_testing()\nfind_package(PkgConfig)"
        write_project("C", f"{start}\n{addition}\nadd_executable(app user.c)")
        write(f"{folder}/.cmake/api/v1/query/codemodel-v2", "")
        done = attempt("cmake", "-B", folder)
        cache = re.findall(r"(?m)^(\w[^:]*):\w+=(.*)", Path(folder, "CMakeCache.txt").read_text())
        return {
            "said": re.sub(r"\(\d+\.\ds\)|written to.*", "", done.stdout + done.stderr),
            "cache": {
                name: value.replace(folder, "")
                for name, value in cache
                if not re.search("again|NUMBER_OF_MAKEFILES|^pkgcfg_|^prefix_result", name, re.I)
            },
            "files": {path.name for path in Path(folder).iterdir()} - {"again"},
            "flags": Path(folder, "CMakeFiles/app.dir/flags.make").read_text(),
            "tests": run("ctest", "--test-dir", folder, "-N").splitlines()[-1],
        }

    hide_modules(monkeypatch, "hiredis")
    assert configure("with-it", f"add_subdirectory({source} again)") == configure("without-it", "")
    replies = Path("with-it/.cmake/api/v1/reply").glob("target-*.json")
    targets = {json.loads(reply.read_text())["name"] for reply in replies}
    assert {name for name in targets if not name.startswith("again")} == {"app"}


def test_a_parent_may_install_the_libraries_and_export_a_target_that_links_them(source):
    write_project(
        "C",
        f"""set(AGAIN_INSTALL ON)
        set(AGAIN_LIBC_ONLY ON)
        add_subdirectory({source} again)
        add_library(ours INTERFACE)
        target_link_libraries(ours INTERFACE again::again)
        add_executable(app user.c)
        target_link_libraries(app ours)
        set_target_properties(app PROPERTIES INSTALL_RPATH $ORIGIN/../${{CMAKE_INSTALL_LIBDIR}})
        install(TARGETS app ours EXPORT ours)
        install(EXPORT ours DESTINATION share/ours)""",
    )
    run("cmake", "-B", "out")
    run("cmake", "--build", "out", "-j2")
    run("cmake", "--install", "out", "--prefix", "prefix")
    shutil.rmtree("out")
    assert_works("prefix/bin/app", is_shared=True)
    assert "include/again/again.h" in files_under("prefix")


def test_a_parent_that_asks_for_the_programs_gets_them_but_does_not_install_them(source):
    write_project(
        "C", f"set(AGAIN_TOOLS ON)\nset(AGAIN_LIBC_ONLY ON)\nadd_subdirectory({source} again)"
    )
    run("cmake", "-B", "out")
    run("cmake", "--build", "out", "-j2")
    run("cmake", "--install", "out", DESTDIR="root")
    assert run("out/again/bin/again", "--", "echo", "hello") == "hello\n"
    assert files_under("root") == []


@pytest.mark.parametrize(
    "module, target, package",
    [
        ("libcurl", "again::again-curl", "libcurl4-openssl-dev"),
        ("libcrypto", "again::again-keys-sqlite-static", "libssl-dev"),
    ],
)
def test_linking_a_library_that_was_left_out_names_the_package(
    source, monkeypatch, module, target, package
):
    hide_modules(monkeypatch, module)
    write_project("C", f"add_subdirectory({source} again)\nadd_subdirectory(app)")
    links = f"target_link_libraries(app {target})"
    write("app/CMakeLists.txt", f"add_executable(app ../user.c)\n{links}")
    said = complaint_of("cmake", "-B", "out")
    assert f"app links {target}, which was left out because it needs {module}" in said
    assert package in said


def test_a_build_in_the_source_folder_is_refused_before_it_overwrites_the_makefile(source):
    shutil.copytree(source, "copy", ignore=shutil.ignore_patterns("build"))
    assert "would overwrite the Makefile" in complaint_of("cmake", "-S", "copy", "-B", "copy")
    assert Path("copy/Makefile").read_text() == (source / "Makefile").read_text()
