"""What runs on each node: a supervisor, torchrun and the ranks."""
