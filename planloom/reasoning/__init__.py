"""What the nodes decide with: prompts to the planner, remedies, outcomes and answers."""
