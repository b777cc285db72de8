"""What runs the checks: a supervisor on each node, and pytest on each rank."""
