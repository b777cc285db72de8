"""Reads and writes what a run leaves: `results.json`, logs and the folder of reports."""
