import pytest

from tests.actions.programs import kubernetes
from tests.actions.receiver import receiving


@pytest.fixture
def receiver():
    with receiving() as receiver:
        yield receiver


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with kubernetes(tmp_path_factory.mktemp("cluster")) as cluster:
        yield cluster
