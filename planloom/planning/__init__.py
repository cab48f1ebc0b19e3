"""The planner's prompt and context, reading its replies, and what is remembered."""
