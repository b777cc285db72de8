def command() -> None:
    """Print the JSON Schema of results.json."""
    from meshproof.reports import schema  # pydantic would slow the start of every command

    print(schema.render(), end="")
