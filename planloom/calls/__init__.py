"""The two gateways, `call_model` and `call_tool`, and the adapter around a user's tools."""
