"""What checks stand on: fixtures, the reference and the comparison."""
