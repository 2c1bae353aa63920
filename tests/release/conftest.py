import pytest
from making import make, run


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    """The tarball, unpacked. Everything here starts from it."""
    folder = tmp_path_factory.mktemp("dist")
    make("dist", BUILD=folder)
    run("tar", "-xf", *folder.glob("again-*.tar.gz"), "-C", folder)
    return next(folder.glob("again-*/"))


@pytest.fixture(autouse=True)
def own_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("MAKEFLAGS", "BUILD", "OPTIONS"):
        monkeypatch.delenv(name, raising=False)
