import pytest

from tests.core.kit import Shop


@pytest.fixture
def shop():
    return Shop()
