from contextlib import closing

import pytest

from tests.cluster.brokers import Brokers
from tests.cluster.double import Double


@pytest.fixture
def brokers():
    with closing(Brokers()) as started:
        yield started


@pytest.fixture
def double(request):
    """Parametrise it indirectly to choose the Kafka release."""
    with closing(Double(getattr(request, "param", (3, 8)))) as started:
        yield started


@pytest.fixture
def doubled(double):
    with closing(Brokers(double.address)) as started:
        yield started
