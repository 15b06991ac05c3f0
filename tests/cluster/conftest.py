from contextlib import closing

import pytest

from tests.cluster.brokers import Brokers


@pytest.fixture
def brokers():
    with closing(Brokers()) as started:
        yield started
