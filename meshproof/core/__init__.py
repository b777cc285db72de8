"""The formats and helpers that every layer shares. They need only the standard library."""
