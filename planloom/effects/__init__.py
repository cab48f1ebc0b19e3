"""Side effects: the ledger of writes, approvals, and calls in doubt."""
