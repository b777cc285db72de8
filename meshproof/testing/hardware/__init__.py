"""What the `device` and `fabric` families stand on."""
