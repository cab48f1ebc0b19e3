import asyncio

import pytest

from tests.providers.wire import Provider


@pytest.fixture
def serve():
    servers = []

    def serve(*replies):
        servers.append(Provider(*replies))
        return servers[-1]

    yield serve
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture
def waits(monkeypatch):
    """The waits between retries, which take no time."""
    asked, sleep = [], asyncio.sleep

    async def skip(seconds, result=None):
        if seconds:
            asked.append(seconds)
        return await sleep(0, result)

    monkeypatch.setattr(asyncio, "sleep", skip)
    return asked
