"""Launchers start `meshproof-node` on each node and pass on what it prints. See `interface`."""
