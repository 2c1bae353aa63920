import os

import pytest

pytest.register_assert_rewrite("support")
from support import BUILD, output_of  # noqa: E402


@pytest.fixture(autouse=True)
def own_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("LC_ALL", "C")
    for name in list(os.environ):
        if name.lower().endswith("_proxy") or name.startswith(("XDG_", "AGAIN_", "PG")):
            monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def installation(tmp_path_factory):
    prefix = tmp_path_factory.mktemp("prefix")
    # Installing writes the pkg-config files into the build directory, so one at a time.
    output_of("flock", BUILD, "cmake", "--install", BUILD, "--prefix", prefix)
    return prefix


@pytest.fixture
def pkg_config(installation, monkeypatch):
    monkeypatch.setenv("PKG_CONFIG_PATH", str(next(installation.glob("lib*/**/pkgconfig"))))
    return lambda *arguments: output_of("pkg-config", "--cflags", "--libs", *arguments).split()
