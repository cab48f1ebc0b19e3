"""Encrypting journal records with the serializer that encrypts the checkpoints."""

import base64
from typing import Any

from langgraph.checkpoint.serde.base import SerializerProtocol

from planloom.errors import StorageError

_PREFIX = "~"  # no JSON starts with it
_PROBE = "Is this stored as it is?"


def encrypting(serde: SerializerProtocol | None) -> SerializerProtocol | None:
    """The serializer, if it hides what it stores. Not all that do are an EncryptedSerializer."""
    return serde if serde and _PROBE.encode() not in serde.dumps_typed(_PROBE)[1] else None


def is_encrypted(stored: str) -> bool:
    return stored.startswith(_PREFIX)


def encrypt(serde: SerializerProtocol | None, text: str) -> str:
    if not serde:
        return text
    kind, data = serde.dumps_typed(text)
    return f"{_PREFIX}{kind}:{base64.b64encode(data).decode()}"


def decrypt(serde: SerializerProtocol | None, stored: str, thread: str) -> str:
    if not is_encrypted(stored):
        return stored
    if not serde:
        raise wrong_key(thread)
    kind, _, data = stored.removeprefix(_PREFIX).rpartition(":")
    text: Any = None
    try:
        text = serde.loads_typed((kind, base64.b64decode(data)))
    except Exception as error:  # each cipher has errors of its own
        raise wrong_key(thread) from error
    if not isinstance(text, str):
        raise wrong_key(thread)
    return text


def wrong_key(thread: str) -> StorageError:
    return StorageError(
        f"Thread {thread} cannot be decrypted, so the key is wrong or missing, or the data is "
        "damaged: pass as `serde` the serializer and key that it was written with."
    )
