"""What `meshproof selftest` injects in torch and its collectives, underneath the checks."""
