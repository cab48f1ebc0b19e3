"""The one place that calls a model."""
