"""Stored data as each release left it."""
import shutil
import sys

import pytest
from support import ROOT

FIXTURES = ROOT / "tests/compat/fixtures"
RELEASES = ["0.1", "0.2"]  # each wrote its own shape of format 1

little_endian = pytest.mark.skipif(
    sys.byteorder != "little", reason="a budget or rate file has the byte order of its host"
)


def restore(store, release, name):
    """Fills the empty `store` from a fixture, and returns it."""
    if store.kind == "sqlite":
        shutil.copyfile(FIXTURES / release / f"{name}.sqlite", store.place)
    else:
        store.load((FIXTURES / release / f"{name}.postgres.sql").read_text())
    return store


def version_of(store):
    ((version,),) = store.sql("SELECT version FROM again_store")
    return version


def rows_of(store):
    """With the columns that every format has."""
    columns = "fence, scope, key, fingerprint, claimed, expires, state, code, result"
    rows = store.sql(f"SELECT {columns} FROM again_keys ORDER BY fence")
    return [[one if isinstance(one, int) else bytes(one) for one in row] for row in rows]
