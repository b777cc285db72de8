"""The pods' side of meshproof. Its fixtures are public; its import name is not."""
