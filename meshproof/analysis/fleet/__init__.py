"""From the runs of a fleet's groups to a verdict for each node."""
