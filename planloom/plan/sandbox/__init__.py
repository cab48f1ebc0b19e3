"""Running code in pydantic-monty, so that it means what it does in CPython."""
