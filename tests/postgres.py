"""A real PostgreSQL database for a test. Import the fixture in the test folder's conftest.py."""

import os

import pytest

from benchmarks.crashes import scratch_database


@pytest.fixture
def postgres_url():
    if not (server := os.environ.get("TEST_POSTGRES_URL")):
        pytest.skip("set TEST_POSTGRES_URL to a server on which databases may be created")
    with scratch_database(server) as url:
        yield url
