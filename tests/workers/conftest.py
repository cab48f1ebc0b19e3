import pytest

from planloom.workers import Queue
from tests.durability.conftest import postgres_url, stage

__all__ = ["postgres_url", "stage"]


@pytest.fixture
def queue(stage, postgres_url):
    stage.database = postgres_url
    with Queue(postgres_url) as queue:
        yield queue
