from meshproof.reports import schema


def command() -> None:
    """Print the JSON Schema of results.json."""
    print(schema.render(), end="")
