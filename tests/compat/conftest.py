import pytest
from old_programs import Programs
from old_stores import RELEASES
from support import BUILD, ROOT


@pytest.fixture(scope="session")
def programs(tmp_path_factory):
    return Programs(tmp_path_factory.mktemp("programs"), ROOT / "include", BUILD / "lib")


@pytest.fixture(params=RELEASES)
def release(request):
    return request.param
