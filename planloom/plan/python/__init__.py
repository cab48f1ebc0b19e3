"""Plans in Python: from source to steps, and from a step to what the sandbox runs."""
