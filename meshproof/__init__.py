"""meshproof. docs/architecture.md has a map of its packages."""

__version__ = "0.1.0"
