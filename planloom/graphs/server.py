"""The graph that langgraph.json serves: the command line's agent, described by the environment."""

import atexit
import contextlib

from planloom.environment import DEFAULT_MODEL, Environment, Options, load_dotenv
from planloom.graphs.standard import standard_agent

load_dotenv(everything=True)
_env = Environment()
# With a model's name and no key the server starts, and the first goal says what is missing.
_options = Options(
    workspace=_env.folder,
    models={"default": DEFAULT_MODEL},
    tools=_env.tools,
    mcp=_env.mcp,
)
_open = contextlib.ExitStack()
atexit.register(_open.close)

graph = _open.enter_context(standard_agent(_options))
