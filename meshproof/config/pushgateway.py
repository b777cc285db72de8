"""The URL of `--push-metrics`. No message here repeats any of it, since it may hold a password."""

import re
from dataclasses import dataclass, field
from urllib.parse import unquote, urlsplit

from meshproof.config.runner_parsers import LABEL_NAME

_JOB = "meshproof"
_EXAMPLE = "as in http://pushgateway:9091"
_HOST = re.compile(r"([\w-]{1,63}(\.[\w-]{1,63})*\.?|\[[\da-fA-F:.]+\])(:\d{1,5})?", re.ASCII)
_PATH = re.compile(
    rf"(?P<prefix>.*?)(/metrics(?P<group>/job/{LABEL_NAME}(/[a-zA-Z]\w*/{LABEL_NAME})*)?)?/*",
    re.ASCII,
)
_OWN_LABELS = {"node", "command", "verdict", "status", "device", "serial", "metric"}


@dataclass(frozen=True)
class Pushgateway:
    address: str  # without the credentials, and so fit to be shown
    labels: dict[str, str]  # that all of its groups have, `job` among them
    credentials: tuple[str, str] | None = field(default=None, repr=False)


def parse(url: str) -> Pushgateway:
    """Raises ValueError."""
    url = url.strip()
    if not re.fullmatch(r"https?://[!-~]+", url, re.IGNORECASE):
        raise ValueError(f"expected a URL that begins with http:// or https://, {_EXAMPLE}")
    if re.search(r"[?#]|://.*/.*@", url):
        raise ValueError("it takes no query. In a password, write / ? # as %2F %3F %23")
    try:
        parts = urlsplit(url)
        host = parts.netloc.rpartition("@")[2]
        usable = _HOST.fullmatch(host) and parts.port != 0
    except ValueError:
        usable = False
    if not usable:
        raise ValueError(f"expected a host's name and a port, {_EXAMPLE}")
    path = _PATH.fullmatch(parts.path)
    if not path or "/metrics/job" in path["prefix"]:
        raise ValueError("after /metrics, expected /job/NAME, and then any pairs of /LABEL/VALUE")
    words = (path["group"] or f"/job/{_JOB}").split("/")[1:]
    labels = dict(zip(words[::2], words[1::2], strict=True))
    if taken := sorted(_OWN_LABELS & labels.keys()):
        raise ValueError(f"meshproof sets the label {taken[0]} itself. Choose another")
    user, password = unquote(parts.username or ""), unquote(parts.password or "")
    credentials = (user, password) if user or password else None
    return Pushgateway(f"{parts.scheme}://{host}{path['prefix']}", labels, credentials)


def checked(url: str) -> str:
    """As an option's parser."""
    parse(url)
    return url.strip()
