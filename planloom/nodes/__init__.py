"""The graph's nodes. Each is given a `Run`, and returns its update with the node that is next."""
