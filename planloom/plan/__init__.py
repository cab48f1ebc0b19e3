"""The plan: its schema, expressions, validation and streamed parsing. No LangGraph here."""
