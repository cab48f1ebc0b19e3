"""What a node works with: the agent, the services of one invocation, budgets and results."""
