"""Keeps the values of secret-looking variables out of logs and reports."""

import re
from collections.abc import Mapping

# A pod gets each variable of --env-from-secret once more under this prefix, to know it as secret.
FROM_SECRET = "MESHPROOF_SECRET_"

_SECRET_NAME = re.compile(
    r"(TOKEN|KEY)S?([_./-]|$)|(^|[_./-])(PASS|PAT|AUTH)([_./-]|$)|.[_./-]PWD$"
    r"|SECRET|PASSW|PASSPHRASE|CREDENTIAL|AUTHORIZATION",
    re.IGNORECASE,
)
_URL_PASSWORD = re.compile(
    r"(?:://(?:[^/:@\s]*:)?(?=[^/@\s]+@)|[?&][\w-]*(?:sig|token|key)\w*=)([^/@&\s]+)", re.IGNORECASE
)
_TUNING = re.compile(r"(NCCL|RCCL|GLOO|TORCH|PYTORCH|CUDA|HIP|HSA|OMP|FI|UCX|CCL|ZE)_")
_SHORTEST_SECRET = 6  # hiding every "1" or "true" would ruin a log and protect nothing


def looks_secret(name: str, value: str) -> bool:
    return bool(_SECRET_NAME.search(name) or _URL_PASSWORD.search(value))


def safe_to_show(name: str, value: str) -> bool:
    """Only libraries' tuning variables: any other may hold a secret under a harmless name."""
    return bool(_TUNING.match(name)) and not looks_secret(name, value)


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
