import shutil

import pytest
from old_programs import FIXTURES, Programs
from support import BUILD, ROOT


@pytest.fixture(scope="session")
def programs(tmp_path_factory):
    return Programs(tmp_path_factory.mktemp("programs"), ROOT / "include", BUILD / "lib")


@pytest.fixture
def restore(store):
    """Fills `store` with what 0.1 wrote, and gives its place."""

    def load(name):
        if store.kind == "sqlite":
            shutil.copyfile(FIXTURES / f"{name}.sqlite", store.place)
        else:
            store.load((FIXTURES / f"{name}.postgres.sql").read_text())
        return store.place

    return load
