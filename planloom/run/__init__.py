"""What a node works with: the agent, its services, budgets, results and the ledger of writes."""
