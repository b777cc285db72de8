"""What `meshproof selftest` plants in torch and its collectives, underneath the checks."""
