"""Models, their parallel plans, the float64 reference and the comparison with it."""
