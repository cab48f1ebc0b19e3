"""Slowing a whole tool down while its service is throttling or down."""

import asyncio
import contextlib
import time
from collections.abc import AsyncIterator

_OUTAGE_AFTER = 8
"""So many calls that fail in a row are the service's fault, and not each call's."""
_PATIENCE, _LONGEST_PAUSE = 1500, 100
"""In units of `retry_delay`: 75 and 5 seconds by default."""
_LONGEST_RETRY_AFTER = 600
_MOST_RETRY_AFTER_WAITS = 4


class Pacer:
    """One tool's state in one run. While its service is failing, one call at a time tries it."""

    def __init__(self, retry_delay: float) -> None:
        self._unit = retry_delay
        self._failing: set[str] = set()
        self._down_since: float | None = None
        self._opens_at = self._pause = 0.0
        self._named_waits = 0
        self._probe = asyncio.Lock()
        self._doubts = 0

    @property
    def too_many_doubts(self) -> bool:
        """Its last writes all ended in doubt, so more would only add to them."""
        return self._doubts >= _OUTAGE_AFTER

    @property
    def slowed(self) -> bool:
        return self._down_since is not None and not self.gave_up

    @property
    def gave_up(self) -> bool:
        if self._down_since is None or 0 < self._named_waits <= _MOST_RETRY_AFTER_WAITS:
            return False
        return time.monotonic() - self._down_since >= _PATIENCE * self._unit

    @contextlib.asynccontextmanager
    async def wait_until_open(self) -> AsyncIterator[None]:
        if self.slowed:
            async with self._probe:
                while self.slowed and (wait := self._opens_at - time.monotonic()) > 0:
                    await asyncio.sleep(min(wait, 0.5))
                if self.slowed:
                    yield
                    return
        yield

    def answered(self) -> None:
        """The service has dealt with a call, whatever it said."""
        self._failing.clear()
        self._doubts = 0
        # A call that was already under way says nothing about a pause that began after it.
        if (self._probe.locked() and time.monotonic() >= self._opens_at) or self.gave_up:
            self._down_since, self._pause, self._named_waits = None, 0, 0

    def left_in_doubt(self) -> None:
        self._doubts += 1

    def failed(self, call: str, throttled: bool, retry_after: float | None) -> None:
        """A transient failure of a call that may be tried again."""
        self._failing.add(call)
        if retry_after and retry_after > _LONGEST_RETRY_AFTER:
            return
        now = time.monotonic()
        if throttled or retry_after or self._down_since or len(self._failing) >= _OUTAGE_AFTER:
            if now >= self._opens_at:
                self._pause = min(max(self._pause * 2, self._unit), _LONGEST_PAUSE * self._unit)
                self._named_waits = self._named_waits + 1 if retry_after else 0
            if self._unit or retry_after:
                self._down_since = self._down_since or now
                self._opens_at = max(self._opens_at, now + (retry_after or self._pause))
