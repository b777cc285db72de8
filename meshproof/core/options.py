"""How an option is declared, and the options that nodes take.

A field of one of the three classes below is a flag of both `meshproof` and `meshproof-node`, a
variable and a config key. The runner passes it on to the nodes unless it has its default.
"""

import dataclasses
import enum
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from meshproof.core import expectations, parsers

PROFILES = ("gate", "smoke", "standard", "burn-in")


class Trait(enum.Flag):
    NONE = 0
    BY_NAME = enum.auto()  # NAME=VALUE, where a later value replaces only that name's
    MAPPING = enum.auto()  # a config file may give it as `NAME: VALUE`
    FREE_TEXT = enum.auto()  # its values may hold commas
    SECRET = enum.auto()  # a wrong value is not shown
    INPUT_FILE = enum.auto()  # in a config file, it is relative to that file
    CHOOSES_NODES = enum.auto()  # an empty variable would widen the run, so it is refused
    FINDS_RUN = enum.auto()  # `attach` and `cleanup` take it too
    FILE_ONLY = enum.auto()  # a config key, with no flag or variable
    INTERNAL = enum.auto()  # only a command sets it


@dataclass(frozen=True)
class Option:
    parse: Callable[[Any], Any]  # of one item, if the option repeats
    metavar: str
    help: str
    default: Any  # () makes an option that repeats, and False a switch
    short: str = ""
    traits: Trait = Trait.NONE

    @property
    def repeats(self) -> bool:
        return isinstance(self.default, tuple)

    @property
    def is_switch(self) -> bool:
        return self.default is False

    @property
    def is_flag(self) -> bool:
        return not self.traits & (Trait.FILE_ONLY | Trait.INTERNAL)

    @property
    def stated_default(self) -> str:
        return "" if self.is_switch or self.default in (None, ()) else spelled(self.default)

    @property
    def full_help(self) -> str:
        default = f" Default: {self.stated_default}." if self.stated_default else ""
        return self.help + " Repeats." * self.repeats + default

    def as_field(self) -> Any:
        return dataclasses.field(default=self.default, metadata={Option: self})


def option(
    parse: Callable[[Any], Any],
    metavar: str,
    help: str,
    default: Any = None,
    short: str = "",
    traits: Trait = Trait.NONE,
) -> Any:
    """A dataclass field that is an option of the same name."""
    return Option(parse, metavar, help, default, short, traits).as_field()


def switch(help: str, traits: Trait = Trait.NONE) -> Any:
    return option(parsers.boolean, "", help, False, traits=traits)


def declared(*sections: Any) -> dict[str, Option]:
    """The options of these dataclasses, by name."""
    fields = (field for section in sections for field in dataclasses.fields(section))
    return {field.name: field.metadata[Option] for field in fields if Option in field.metadata}


def values_of(section: Any, kind: type) -> dict[str, Any]:
    """Those of its options that the class `kind` declares."""
    return {name: getattr(section, name) for name in declared(kind)}


def flag_of(name: str) -> str:
    return "--" + name.replace("_", "-")


def spelled(value: object) -> str:
    """Without units, since the nodes of older images take only plain numbers."""
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _expectation(text: str) -> str:
    expectation = expectations.parse(text)
    if expectation.value.startswith(("<", ">", "=")):
        raise ValueError("expected one sign, of =, >= and <=")
    return str(expectation)


@dataclass(frozen=True, kw_only=True)
class DeviceOptions:
    ranks_per_node: int | None = option(
        parsers.integer(1), "N", "By default a rank per accelerator, or 4 on the CPU."
    )
    device: str = option(
        parsers.device, "auto|cpu|cuda|xpu", "The kind of device. ROCm is cuda.", "auto"
    )
    backend: str = option(parsers.lowered, "NAME", "By default torch's own for the device.", "")


@dataclass(frozen=True, kw_only=True)
class CaseOptions:
    """Every rank has these too, in its `RankConfig`."""

    profile: str = option(
        parsers.one_of(PROFILES), "|".join(PROFILES), "How much to run.", "standard"
    )
    keyword: str = option(str, "EXPR", "Only cases whose id matches, as in pytest.", "", "-k")
    marks: str = option(str, "EXPR", "Only cases with these marks: a family, or core.", "", "-m")
    checks: tuple[str, ...] = option(
        str,
        "PATH",
        "Your own pytest file or folder, run beside the rest.",
        (),
        traits=Trait.INPUT_FILE,
    )
    shared_dir: str = option(
        str, "DIR", "Storage that all nodes share, for checkpoints. On k8s, a claim.", ""
    )
    selftest: bool = switch("Inject faults, for `meshproof selftest`.", Trait.INTERNAL)
    seed: int = option(parsers.integer(0, 2**62 - 1), "N", "Of weights and data.", 0)
    repeat: int | None = option(
        parsers.integer(1, 2**62), "N", "Run the cases this often, each time with the next seed."
    )
    duration: float | None = option(
        parsers.seconds, "S", "Repeat the cases until this much time has passed."
    )
    max_bytes: int | None = option(
        parsers.size, "SIZE", "The fabric's largest message. 1GiB, 8GiB in burn-in, 16MiB on CPUs."
    )
    expect: tuple[str, ...] = option(
        _expectation,
        "NAME=VALUE",
        "What a fact or a metric must be, as in transport=ib or 'bus_bandwidth>=350'.",
        (),
        traits=Trait.MAPPING,
    )


@dataclass(frozen=True, kw_only=True)
class LimitOptions:
    case_timeout: float = option(parsers.seconds, "S", "A case that takes longer has hung.", 300.0)
    start_timeout: float = option(
        parsers.seconds, "S", "For nodes to start and meet, and for a world to form.", 600.0
    )
    silence_timeout: float = option(
        parsers.seconds, "S", "A node that says nothing for longer is lost.", 20.0
    )
    max_restarts: int = option(
        parsers.integer(0, 2**62), "N", "Fresh worlds to start after crashes and hangs.", 3
    )
    fail_fast: bool = switch("Stop at the first case that fails.")


NODE_OPTIONS = declared(DeviceOptions, CaseOptions, LimitOptions)
