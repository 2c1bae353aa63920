import pytest

pytest.register_assert_rewrite("making")
from making import make, run  # noqa: E402


@pytest.fixture(scope="session")
def source(tmp_path_factory):
    """The tarball, unpacked. Everything here starts from it."""
    folder = tmp_path_factory.mktemp("dist")
    make("dist", BUILD=folder)
    run("tar", "-xf", *folder.glob("again-*.tar.gz"), "-C", folder)
    return next(folder.glob("again-*/"))


@pytest.fixture(scope="session")
def git_url(source, tmp_path_factory):
    """A repository that holds the tarball's files."""
    folder = tmp_path_factory.mktemp("git") / "again.git"
    git = ["git", f"--git-dir={folder}", f"--work-tree={source}"]
    run(*git, "init", "--initial-branch=main")
    run(*git, "add", "--all")
    run(*git, "-c", "user.name=test", "-c", "user.email=test@invalid", "commit", "-m", "Import")
    return f"file://{folder}"


@pytest.fixture(autouse=True)
def own_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("MAKEFLAGS", "BUILD", "OPTIONS"):
        monkeypatch.delenv(name, raising=False)
