"""The scheduler, the kinds of step, and the ledger of writes."""
