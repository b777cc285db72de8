"""One file per report. Each takes `Results` and returns text."""
