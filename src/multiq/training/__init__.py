"""Training: the driver, the loop around it, evaluation and the trained agent."""
