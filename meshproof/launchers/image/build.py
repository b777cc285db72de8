"""Builds and pushes the image through the Docker engine."""

import io
import re

from docker import DockerClient
from docker.utils import parse_repository_tag

from meshproof.core.errors import LaunchError
from meshproof.launchers.docker_engine import Say, attempting, checked
from meshproof.launchers.image import context

_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_OWN_MESSAGE = "meshproof: "
_SYNONYMS = {"x86_64": "amd64", "x86-64": "amd64", "aarch64": "arm64"}


def build(
    client: DockerClient, files: dict[str, bytes], tag: str, platform: str | None, say: Say
) -> None:
    what, built, complaint = f"build {tag}", False, ""
    try:
        with attempting(what):
            stream = client.api.build(
                fileobj=io.BytesIO(context.as_tar(files)),
                custom_context=True,
                tag=tag,
                platform=platform,
                rm=True,
                forcerm=True,
                decode=True,
            )
            for message in checked(what, stream):
                text = _COLOUR.sub("", message.get("stream", ""))
                built |= text.startswith("Successfully built") or "ID" in message.get("aux", {})
                if message.get("status", "").startswith("Pulling from"):
                    say(message["status"])
                for line in filter(str.strip, text.splitlines()):
                    say(line)
                    if line.startswith(_OWN_MESSAGE) and "warning" not in line:
                        complaint = line.removeprefix(_OWN_MESSAGE)
    except LaunchError:
        if complaint:  # says more than the exit code of a step
            raise LaunchError(f"could not {what}: {complaint}") from None
        raise
    if not built:
        raise LaunchError(f"could not {what}: the engine stopped before the end")
    if platform:
        _require_platform(client, tag, platform)


def _require_platform(client: DockerClient, tag: str, platform: str) -> None:
    """With a base of another platform at hand and every step cached, the engine says nothing."""
    with attempting(f"inspect {tag}"):
        made = client.api.inspect_image(tag)["Architecture"]
    if made not in (_SYNONYMS.get(part, part) for part in platform.lower().split("/")):
        raise LaunchError(
            f"could not build {tag} for {platform}: the engine made it for {made}. "
            f"Fetch the base first, with `docker pull --platform {platform}`."
        )


def push(client: DockerClient, tag: str) -> str:
    """Returns the digest that the registry gave the image."""
    what, digest = f"push {tag}", ""
    repository, version = parse_repository_tag(tag)
    with attempting(what):
        stream = client.api.push(repository, version or "latest", stream=True, decode=True)
        for message in checked(what, stream):
            if found := re.search(r"digest: (sha256:\w+)", message.get("status", "")):
                digest = found[1]
    if not digest:
        raise LaunchError(f"could not {what}: the registry did not confirm it")
    return digest
