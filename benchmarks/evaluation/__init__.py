"""The parts of `benchmarks.evaluate`."""
