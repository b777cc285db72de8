"""Runs one node in a container."""
