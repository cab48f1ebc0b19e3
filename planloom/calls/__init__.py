"""The two gateways: `call_model` and `call_tool`."""
