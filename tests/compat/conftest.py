import pytest
from old_stores import RELEASES
from stored_programs import Programs


@pytest.fixture(scope="session")
def programs(tmp_path_factory):
    return Programs(tmp_path_factory.mktemp("programs"))


@pytest.fixture(params=RELEASES)
def release(request):
    return request.param
