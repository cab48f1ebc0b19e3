"""The checkpointer and store that langgraph.json names: the command line's database.

LangGraph's development server would otherwise keep its checkpoints in memory, and save them only
every ten seconds.
"""

import atexit
import contextlib

from planloom.environment import Environment, load_dotenv
from planloom.storage.rollback import with_rollback
from planloom.storage.savers import backend_at, open_saver
from planloom.storage.stores import open_store

load_dotenv()
_location = backend_at(Environment().db).location
_open = contextlib.ExitStack()
atexit.register(_open.close)

checkpointer = with_rollback(open_saver(_location))
store = _open.enter_context(open_store(_location))
