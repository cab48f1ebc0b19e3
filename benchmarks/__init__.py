"""Measurements of Planloom. Each runs as `python -m benchmarks.NAME`: see docs/benchmarks.md."""
