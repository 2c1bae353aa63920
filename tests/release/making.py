"""What the tests of a release share: running a build, and the outside programs that they build."""
import os
import shutil
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path

from transcripts import files_in

ROOT = Path(__file__).resolve().parents[2]
USER = ROOT / "tests/release/user.c"
PARTS = ["again-curl", "again-fleet", "again-keys-sqlite", "again-keys-postgres"]
STRICT = ["-Wall", "-Wextra", "-Wpedantic", "-Werror"]
LANGUAGES = [["cc", "-std=c11", *STRICT], ["c++", "-std=c++11", *STRICT, "-xc++"]]


def attempt(*command, **environment):
    return subprocess.run(
        [str(word) for word in command],
        env={**os.environ, "MAKEFLAGS": "", **{k: str(v) for k, v in environment.items()}},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=900,
    )


def run(*command, **environment):
    done = attempt(*command, **environment)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def complaint_of(*command, **environment):
    """What a command that must fail prints, on one line."""
    done = attempt(*command, **environment)
    assert done.returncode != 0, done.stdout
    return " ".join((done.stdout + done.stderr).split())


def make(target, where=ROOT, **settings):
    return run("make", "-C", where, target, *(f"{k}={v}" for k, v in settings.items()))


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


def files_under(folder):
    paths = Path(folder).rglob("*")
    return sorted(str(path.relative_to(folder)) for path in paths if not path.is_dir())


def libraries_in(folder):
    paths = Path(folder).rglob("libagain*")
    return sorted(path.name for path in paths if path.is_file() and not path.is_symlink())


def hide_modules(monkeypatch, *names):
    """Makes it seem to pkg-config that these libraries are not installed."""
    modules = Path("pkgconfig").absolute()
    modules.mkdir()
    for folder in run("pkg-config", "--variable=pc_path", "pkg-config").strip().split(":"):
        for module in Path(folder).glob("*.pc"):
            if not any(name in module.name for name in names):
                shutil.copy(module, modules)
    monkeypatch.setenv("PKG_CONFIG_LIBDIR", str(modules))


def assert_works(program, is_shared, **environment):
    """For a program that was built from user.c."""
    assert run(program, **environment) == "succeeded after 3\n"
    assert ("libagain" in run("readelf", "--dynamic", program)) == is_shared


def save_from_the_manual(git_url, *names):
    files = files_in((ROOT / "docs/install.md").read_text())
    for name in names:
        write(name, files[name].replace("file:///path/to/again", git_url))


@contextmanager
def tutorial_program(program):
    """Saves the C tutorial's program as app.c, for the caller to build. Then runs it against a
    port that first refuses connections, and then accepts them."""
    with socket.socket() as service:
        service.bind(("127.0.0.1", 0))
        code = files_in((ROOT / "docs/tutorial-c.md").read_text())["await.c"]
        write("app.c", code.replace("9000", str(service.getsockname()[1])))
        yield
        assert complaint_of(program).startswith("gave up after 3 attempts")
        service.listen()
        assert run(program).startswith("succeeded after 1 attempt")


def build_with_cmake(how_to_get_it, *flags):
    """Builds and runs user.c with every library: as C and C++, shared and static."""
    shutil.copy(USER, "user.c")
    shutil.copy(USER, "user.cpp")
    Path("CMakeLists.txt").write_text(
        f"""
        cmake_minimum_required(VERSION 3.21)
        project(user C CXX)
        {how_to_get_it}
        add_compile_definitions(EVERY_PART)
        foreach(language c cpp)
          foreach(kind "" -static)
            add_executable(${{language}}${{kind}} user.${{language}})
            target_link_libraries(${{language}}${{kind}}
                                  {" ".join(f"again::{part}${{kind}}" for part in PARTS)})
          endforeach()
        endforeach()"""
    )
    run("cmake", "-B", "out", *flags)
    run("cmake", "--build", "out", "-j2")
    for name in ("c", "cpp", "c-static", "cpp-static"):
        assert_works(f"out/{name}", is_shared="static" not in name)
