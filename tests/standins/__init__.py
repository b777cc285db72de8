"""Stand-ins for hardware that the tests cannot count on. None is evidence about the real thing."""
