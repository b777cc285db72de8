"""The operator's side of meshproof. It never imports torch or the suite."""

__version__ = "0.1.0"
