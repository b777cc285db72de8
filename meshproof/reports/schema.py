"""The JSON Schema of `results.json`, made from the model."""

import json

from pydantic import TypeAdapter

from meshproof.core.results import SCHEMA, Results


def render() -> str:
    schema = TypeAdapter(Results).json_schema()
    for each in (schema, *schema["$defs"].values()):
        for field in each.get("properties", {}).values():
            field.pop("title", None)  # only its name again
    schema["properties"]["schema"]["const"] = SCHEMA
    heading = {"$schema": "https://json-schema.org/draft/2020-12/schema"}
    return json.dumps(heading | schema | {"title": "meshproof's results.json"}, indent=1) + "\n"
