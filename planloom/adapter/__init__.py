"""A user's tools as the runtime sees them: their arguments, their call and their errors."""
