"""Calls that wait for a person: approvals, doubts and interrupts, and reading the replies."""
