"""The vote on silent data corruption, and the audit of a failed case."""
