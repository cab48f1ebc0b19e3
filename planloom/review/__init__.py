"""What follows the executor: repair, judges, the outcome and the answer."""
