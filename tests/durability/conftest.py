import pytest

from tests.durability.stage import Stage
from tests.postgres import postgres_url

__all__ = ["postgres_url"]


@pytest.fixture
def stage(tmp_path):
    stage = Stage(tmp_path)
    yield stage
    stage.release()


@pytest.fixture(params=["sqlite", "postgres"])
def database(request, stage):
    if request.param == "postgres":
        stage.database = request.getfixturevalue("postgres_url")
    return stage.database
