"""The limit on how many calls a run makes at once."""

import contextlib
from collections.abc import AsyncIterator

from planloom.failures import HaltedError
from planloom.run.run import Run


@contextlib.asynccontextmanager
async def slot(run: Run) -> AsyncIterator[None]:
    """One of the run's slots, unless the run is stopping."""
    async with run.services.slots:
        if run.root.halt.is_set or run.halt.is_set or run.services.closing:
            raise HaltedError
        yield
