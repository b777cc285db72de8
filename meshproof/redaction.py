"""Keeps the values of secret-looking variables out of logs and reports."""

import re
from collections.abc import Mapping

_SECRET_NAME = re.compile(
    r"(^|_)(TOKEN|KEY|APIKEY|PASS|PAT|AUTH)S?(_|$)|SECRET|PASSW|CREDENTIAL", re.IGNORECASE
)
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/@\s]+)@")
_SHORTEST_SECRET = 6  # hiding every "1" or "true" would ruin a log and protect nothing


def looks_secret(name: str, value: str) -> bool:
    return bool(_SECRET_NAME.search(name) or _URL_PASSWORD.search(value))


class Redactor:
    def __init__(self, environment: Mapping[str, str]) -> None:
        secrets = set()
        for name, value in environment.items():
            secrets.update(_URL_PASSWORD.findall(value))
            if _SECRET_NAME.search(name):
                secrets.update(line.strip() for line in value.splitlines())
        self._secrets = sorted(
            (secret for secret in secrets if len(secret) >= _SHORTEST_SECRET), key=len, reverse=True
        )

    def text(self, text: str) -> str:
        for secret in self._secrets:
            text = text.replace(secret, "[hidden]")
        return text
