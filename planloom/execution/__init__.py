"""The scheduler, the kinds of step, and what the nodes decide with."""
