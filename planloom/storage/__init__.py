"""The checkpointer and the journal, in memory, SQLite or PostgreSQL."""
