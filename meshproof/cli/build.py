from pathlib import Path
from typing import Annotated

import typer

from meshproof import __version__
from meshproof.core.errors import UsageError
from meshproof.core.text import printable
from meshproof.launchers.image import context


def command(
    base: Annotated[
        str | None,
        typer.Option(metavar="REF", help="An image with torch. By default PyTorch's own for CUDA."),
    ] = None,
    tag: Annotated[
        str | None, typer.Option(metavar="REF", help=f"By default meshproof:{__version__}.")
    ] = None,
    push: Annotated[bool, typer.Option("--push", help="Push it to the tag's registry.")] = False,
    platform: Annotated[
        str | None, typer.Option(metavar="OS/ARCH", help="The nodes' own, such as linux/amd64.")
    ] = None,
    python: Annotated[
        str | None, typer.Option(metavar="PATH", help="The base's Python, if it is not found.")
    ] = None,
    context_out: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="Only write the build context, for another builder."),
    ] = None,
) -> None:
    """Build the image that Docker and Kubernetes runs use."""
    files = context.files(base, python)
    if context_out:
        if push or tag or platform:
            raise UsageError(
                "--context-out builds nothing: give --tag and the rest to your builder."
            )
        context.write(files, context_out)
        print(f"wrote the build context to {printable(str(context_out))}")
        return
    if push and not tag:
        raise UsageError("--push needs a --tag that names your registry: REGISTRY/meshproof:TAG")

    from meshproof.launchers import docker_engine
    from meshproof.launchers.image import build

    client, tag = docker_engine.connect(), tag or f"meshproof:{__version__}"
    build.build(client, files, tag, platform, lambda line: print(printable(line), flush=True))
    print(f"pushed {tag}@{build.push(client, tag)}" if push else f"built {tag}")
