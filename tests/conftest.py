import os

import pytest

_PROVIDER_VARIABLES = ("OPENAI_", "PLANLOOM_", "AZURE_OPENAI_", "DEEPSEEK_", "DASHSCOPE_")
_PROVIDER_VARIABLES += ("OPENROUTER_", "LANGSMITH_", "LANGCHAIN_")


@pytest.fixture(autouse=True)
def no_real_models(monkeypatch):
    """A developer's own keys must never reach a test."""
    for name in list(os.environ):
        if name.startswith(_PROVIDER_VARIABLES):
            monkeypatch.delenv(name)
