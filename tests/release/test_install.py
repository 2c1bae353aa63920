"""The tarball and the package give programs and libraries that work outside the checkout."""
import subprocess

import pytest
from links import dead_links
from making import LANGUAGES, PARTS, USER, assert_works, build_with_cmake, hide_modules, make, run
from transcripts import follow, with_free_ports


@pytest.fixture(scope="session")
def from_tarball(source, tmp_path_factory):
    prefix = tmp_path_factory.mktemp("prefix")
    make("install", source, PREFIX=prefix)
    return prefix, ""


@pytest.fixture(scope="session")
def from_package(source, tmp_path_factory):
    """Unpacked and not installed, so that a test leaves the system alone."""
    root = tmp_path_factory.mktemp("root")
    make("package", source)
    (package,) = source.glob("build/again_*.deb")
    assert "libuv" in run("dpkg-deb", "--field", package, "Depends")
    assert "Inst again" in run("apt-get", "install", "--simulate", "--reinstall", package)
    run("dpkg-deb", "--extract", package, root)
    return root / "usr", root


@pytest.fixture(params=["from_tarball", "from_package"])
def prefix(request, monkeypatch):
    folder, root = request.getfixturevalue(request.param)
    settings = next(folder.glob("lib*/**/pkgconfig"))
    monkeypatch.setenv("PKG_CONFIG_PATH", str(settings))
    if root:  # it stands in for /, where the loader looks by itself
        monkeypatch.setenv("CPATH", str(folder / "include"))
        for name in ("LIBRARY_PATH", "LD_LIBRARY_PATH"):
            monkeypatch.setenv(name, str(settings.parent))
        assert (settings / "again.pc").read_text().startswith("prefix=/usr\n")
    return folder


def flags_for(*words):
    return run("pkg-config", "--cflags", "--libs", *words).split()


def test_programs_come_with_their_manuals(prefix):
    for name in ("again", "again-sim", "again-keys", "again-proxy"):
        assert run(prefix / "bin" / name, "--version").startswith(name + " 0.")
        assert list(prefix.glob(f"share/man/man1/{name}.1*"))
    for name in ("libagain", "again-run", "again_run"):
        assert list(prefix.glob(f"share/man/man3/{name}.3*"))
    assert (prefix / "lib/systemd/system/again-proxy.service").exists()
    assert (prefix / "share/doc/again/docs/proxy.md").exists()
    assert dead_links(prefix / "share/doc/again") == []


@pytest.mark.parametrize("name", ["command", "c", "proxy"])
def test_the_installed_tutorials_work_on_the_installed_programs(prefix, name):
    """They retry a command, build and run C programs, and repeat a keyed write at the proxy."""
    page = prefix / f"share/doc/again/docs/tutorial-{name}.md"
    follow(with_free_ports(page.read_text()), prefix)


@pytest.mark.parametrize("compiler", LANGUAGES, ids=["c", "c++"])
def test_pkg_config(prefix, compiler):
    run(*compiler, "-DEVERY_PART", USER, *flags_for(*PARTS))
    assert_works("./a.out", is_shared=True)
    loaded = [line for line in run("ldd", "./a.out").splitlines() if "libagain" in line]
    assert loaded and all(f"=> {prefix}/" in line for line in loaded)
    run(*compiler, "-static", USER, *flags_for("--static", "again"))
    assert_works("./a.out", is_shared=False)
    # Debian has no static form of all that libcurl and libpq need, so only ours are static here.
    archives = [
        f"-l:lib{flag[2:]}.a" if flag.startswith("-lagain") else flag
        for flag in flags_for(*PARTS, "libcrypto", "hiredis")
    ]
    run(*compiler, "-DEVERY_PART", USER, *archives)
    assert_works("./a.out", is_shared=False)


def test_find_package(prefix):
    wanted = "find_package(again 0.1 REQUIRED COMPONENTS curl fleet keys-sqlite keys-postgres)"
    build_with_cmake(wanted, f"-DCMAKE_PREFIX_PATH={prefix}")


def test_without_hiredis_only_the_fleet_is_left_out(source, monkeypatch):
    hide_modules(monkeypatch, "hiredis")
    flags = "-DAGAIN_WERROR=ON", "-DAGAIN_TESTS=OFF", "-DCMAKE_BUILD_TYPE=Debug"
    said = run("cmake", "-S", source, "-B", "out", *flags)
    assert said.count("Left out") == 1 and "Left out: libagain-fleet" in said
    run("cmake", "--build", "out", "-j2")
    check = "out/bin/again-proxy --upstream http://127.0.0.1:1 --check".split()
    run(*check)
    fleet = "--fleet redis://127.0.0.1:1 --fleet-name shop".split()
    refused = subprocess.run([*check, *fleet], capture_output=True, text=True)
    assert refused.returncode == 2 and "built without hiredis" in refused.stderr
