"""What a test covers, as it is stored with each verdict."""

from dataclasses import dataclass


@dataclass(frozen=True)
class CheckFile:
    """A file of `--checks` with all that it imports, or a whole folder."""

    name: str
    digest: str  # empty if it could not be read


@dataclass(frozen=True)
class Coverage:
    """What a test was made with. In one that is asked for, an empty field asks for nothing."""

    meshproof: str = ""  # the runner's version
    launcher: str = ""
    image: str = ""
    image_digest: str = ""
    torch: str = ""
    variables: tuple[str, ...] | None = None  # those of --env that tune a library
    device: str = ""  # `cpu` or `accelerator`
    backend: str | None = None  # empty for torch's own choice
    profile: str = ""
    selection: str | None = None  # -k and -m as they are typed, and empty for all cases
    checks: tuple[CheckFile, ...] = ()
    ranks_per_node: int = 0
    every_device: bool = False  # a rank ran on each of the node's devices
    with_peers: bool = False  # other nodes were in its world
    # A test that is asked for both of these ends with the one that it reaches first.
    repeats: int = 0
    seconds: float = 0.0
    max_bytes: int | None = None  # 0 for the profile's own
    shared_dir: bool = False
    expect: tuple[str, ...] = ()
    waivers: tuple[str, ...] = ()  # the patterns of those that had not expired


@dataclass(frozen=True)
class OpenFailure:
    """A failure of a node that no later test has cleared. A waiver excuses it, but no more."""

    checks: tuple[str, ...]  # and metrics. The node must pass them all
    needs: Coverage  # the least test in which a pass counts
    cases: tuple[str, ...] = ()  # the ids that failed, for waivers
    peer: str = ""  # the other end, if it is a link's


ANY_PASS_CLEARS = OpenFailure((), Coverage())  # for a bad verdict whose test is not known
