import pytest

from tests.browser import chromium
from tests.review.stand_in import StandIn


@pytest.fixture(scope="module")
def browser():
    with chromium() as started:
        yield started


@pytest.fixture
def finder(monkeypatch):
    return StandIn().use(monkeypatch)
