"""`meshproof-node`, the supervisor. It never imports torch, so it outlives what torch does."""
