"""The images that a run's tools returned, as data URLs."""

import re
from dataclasses import dataclass

from planloom.plan.values.media import media_in
from planloom.report.steps import Records, Traced
from planloom.storage.records import CallRecord
from planloom.storage.turn_journal import Position

_MOST_IMAGES = 24
_MOST_CHARACTERS = 12_000_000
_RASTER = ("image/png", "image/jpeg", "image/gif", "image/webp")
_BASE64 = re.compile(r"[A-Za-z0-9+/=\r\n]+")


@dataclass(frozen=True)
class Image:
    url: str
    call: CallRecord
    traced: Traced | None


def images(records: Records) -> tuple[list[Image], int]:
    """Those that the page has room for, the newest preferred, and how many more there are.

    An image at an address is never loaded, and an SVG, which can hold a script, is left out.
    """
    steps = {traced.entry["key"]: traced for traced in records.listed}
    found: dict[str, Image] = {}
    for key, call in sorted(records.journal.calls(), key=lambda pair: pair[1].end):
        for block in media_in(call.data) if call.tool else ():
            data, kind = block.get("base64", ""), block.get("mime_type")
            if kind in _RASTER and _BASE64.fullmatch(data):
                url = f"data:{kind};base64,{data}"
                found.setdefault(url, Image(url, call, steps.get(Position.of(key).step)))
    shown: list[Image] = []
    spare = _MOST_CHARACTERS
    for image in reversed(found.values()):
        if len(shown) < _MOST_IMAGES and len(image.url) <= spare:
            shown.append(image)
            spare -= len(image.url)
    return shown[::-1], len(found) - len(shown)
