"""The adapter for users' tools, and the built-in ones."""
