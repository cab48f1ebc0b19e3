"""Simulated jobs, and the flawless replies that each contender is given for them."""
