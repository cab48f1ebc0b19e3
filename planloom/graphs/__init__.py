"""Wiring and routing, and the graph that langgraph.json names."""
