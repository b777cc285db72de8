"""What many runs say together: each node's standing, and the devices that drift."""
