"""The command line: one thin file per command."""

from meshproof.cli.application import app, main

__all__ = ["app", "main"]
