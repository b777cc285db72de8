"""Keeps the values of secret-looking variables out of logs and reports."""

import base64
import html
import json
import re
from collections.abc import Iterator, Mapping
from urllib.parse import quote, quote_plus, unquote

# A pod gets each variable of --env-from-secret once more under this prefix, to know it as secret.
FROM_SECRET = "MESHPROOF_SECRET_"

_SECRET_NAME = re.compile(
    r"(TOKEN|KEY)S?\d*([_./-]|$)|(^|[_./-])(PASS|PAT|AUTH|JWT|CREDS)\d*([_./-]|$)|.[_./-]PWD?$"
    r"|SECRET|PASSW|PASSPHRASE|CREDENTIAL|AUTHORIZATION|BEARER|COOKIE|WEBHOOK(_URL)?$",
    re.IGNORECASE,
)
# What is secret under any name: a URL's password, a signed URL's query, a connection string's
# field, a header's credentials, and a token with its issuer's prefix.
_SECRET_PARTS = [
    re.compile(pattern, re.IGNORECASE)
    for pattern in (
        r"://(?:[^/:@\s]*:)?([^/\s,;]+|[^/@\s]+)@",
        r"[?&][\w-]*(?:sig|token|key|passw|pwd|secret)\w*=([^&\s]+)",
        r"(?:password|accountkey|accesskey|;\s*pwd)=([^;&\s]+)",
        r"\b(?:bearer|authorization[:=] ?basic) ([\w.~+/=-]+)",
        r"\b((?:hf_|gh[pousr]_|github_pat_|glpat-|nvapi-|xox[abp]-)[\w-]*[a-z\d]{20}[\w-]*)",
    )
]
_TUNING = re.compile(r"(NCCL|RCCL|GLOO|TORCH|PYTORCH|CUDA|HIP|HSA|OMP|FI|UCX|CCL|ZE)_")
_SHORTEST_SECRET = 6  # hiding every "1" or "true" would ruin a log and protect nothing
_PIECE = 12  # so many characters of a secret are hidden wherever they stand
_SHORTEST_END = 3  # and so many of its start or end, beside a cut
_CUT = re.compile(r" ?\[\.{3}(?: \d+ cut \.{3})?\] ?|\.{3}|\u2026")
_PATH = re.compile(r"(?=.*[._-]|[^A-Z]*$)(/[\w.-]+){2,}/?")  # base64 may begin with a slash too

_Span = tuple[int, int]


def looks_secret(name: str, value: str) -> bool:
    return bool(_SECRET_NAME.search(name) or any(part.search(value) for part in _SECRET_PARTS))


def safe_to_show(name: str, value: str) -> bool:
    """Only libraries' tuning variables: any other may hold a secret under a harmless name."""
    return bool(_TUNING.match(name)) and not looks_secret(name, value)


class Redactor:
    def __init__(self, environment: Mapping[str, str]) -> None:
        secrets = set()
        for name, value in environment.items():
            for password in (found for part in _SECRET_PARTS for found in part.findall(value)):
                secrets |= {password, unquote(password)}
            if _SECRET_NAME.search(name):
                secrets.update(line.strip() for line in value.splitlines())
        self._whole = {
            spelling
            for secret in secrets
            if len(secret) >= _SHORTEST_SECRET
            for spelling in _spellings(secret)
        }
        # A path, as in SSH_AUTH_SOCK, only says where a secret is, and tracebacks share its start.
        divisible = [each for each in self._whole if not _PATH.fullmatch(each)]
        self._pieces = {piece for each in divisible for piece in _windows(each, _PIECE)}
        self._halves = {half for each in self._pieces for half in _windows(each, _PIECE // 2)}
        self._starts = {each[:n] for each in divisible for n in range(_SHORTEST_END, _PIECE)}
        self._ends = {each[-n:] for each in divisible for n in range(_SHORTEST_END, _PIECE)}

    def text(self, text: str, instead: str = "[hidden]") -> str:
        if not self._whole:
            return text
        parts, done = [], -1
        for start, end in sorted({*self._wholes(text), *self._parts(text), *self._stumps(text)}):
            if start > done:
                parts += [text[max(done, 0) : start], instead]
            done = max(done, end)
        return "".join(parts) + text[max(done, 0) :]

    def _wholes(self, text: str) -> Iterator[_Span]:
        for secret in self._whole:
            start = -1
            while (start := text.find(secret, start + 1)) >= 0:
                yield start, start + len(secret)

    def _parts(self, text: str) -> Iterator[_Span]:
        """Every piece holds a half that begins at a multiple of its length, so few are tried."""
        half = _PIECE // 2
        for at in range(0, len(text), half):
            if text[at : at + half] in self._halves:
                for start in range(max(0, at - half), at + 1):
                    if text[start : start + _PIECE] in self._pieces:
                        yield start, start + _PIECE

    def _stumps(self, text: str) -> Iterator[_Span]:
        """What is left on either side where the middle was cut, as pytest does."""
        for cut in _CUT.finditer(text):
            for length in range(_SHORTEST_END, _PIECE):
                start, end = max(0, cut.start() - length), cut.end() + length
                if text[start : cut.start()] in self._starts:
                    yield start, cut.start()
                if text[cut.end() : end] in self._ends:
                    yield cut.end(), end


def _windows(text: str, length: int) -> Iterator[str]:
    return (text[start : start + length] for start in range(len(text) - length + 1))


def _spellings(secret: str) -> set[str]:
    """An error's message may hold a `repr`, and is often shown by its own `repr` in turn."""
    once = {secret, quote(secret, "", errors="replace"), html.escape(secret), *_escaped(secret)}
    once |= {quote_plus(secret, errors="replace"), secret.replace("'", "'\"'\"'")}
    return once | {twice for each in once for twice in _escaped(each)} | {*_in_base64(secret)}


def _in_base64(secret: str) -> Iterator[str]:
    """As in a Basic header: the letters that it alone decides, wherever in the text it begins."""
    data = secret.encode(errors="replace")
    for skipped in range(3):
        whole = data[skipped : len(data) - (len(data) - skipped) % 3]
        if len(whole) >= _SHORTEST_SECRET and not _PATH.fullmatch(secret):
            yield base64.b64encode(whole).decode()


def _escaped(text: str) -> set[str]:
    return {
        repr(text)[1:-1],
        repr(f'{text}"')[1:-2],  # beside a double quote, single ones are escaped
        repr(text.encode(errors="replace"))[2:-1],
        text.encode("unicode_escape").decode(),
        json.dumps(text)[1:-1],
    }
