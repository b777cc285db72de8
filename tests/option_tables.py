"""Makes docs/reference/options.md from the declarations: `python -m tests.option_tables`."""

from collections import defaultdict

import typer.main

from meshproof.cli import app
from meshproof.cli.application import COMMANDS
from meshproof.cli.options import SettingsCommand
from meshproof.config.settings import FleetSettings
from meshproof.core.options import NODE_OPTIONS, declared, flag_of
from meshproof.launchers.registry import option_table
from tests.support import ROOT

PAGE = ROOT / "docs/reference/options.md"

_OPENING = """\
<!-- Generated from the options' declarations. To update: python -m tests.option_tables -->
# Commands and options

`meshproof COMMAND --help` shows a command's options, with examples. `meshproof --version` prints
the version, and `meshproof --install-completion` sets up the shell's completion.
"""
_OPTIONS = """\
## Options

Each option below is also [a config key and a variable](configuration.md): `--ranks-per-node` is
`ranks-per-node` and `MESHPROOF_RANKS_PER_NODE`. A time `S` is in seconds, or is written as `90s`,
`10m` or `8h`. A `SIZE` is in bytes, or is written as `64MiB`. `meshproof-node` takes the options
that are marked †, as flags.
"""
_OWN = """\
## Flags of single commands

These are no config keys, and have a variable only where one is named. `MESHPROOF_CONFIG` stands
for `--config`.
"""


def render():
    table, commands = option_table(), typer.main.get_command(app).commands
    functions = {name: m.command for group in COMMANDS.values() for name, m in group.items()}
    with_settings = {n: c for n, c in functions.items() if isinstance(c, SettingsCommand)}

    rows, own = [], defaultdict(list)
    for name, command in commands.items():
        places = [each for each in command.params if not each.opts[0].startswith("-")]
        usage = " ".join([name, *(each.metavar or each.name.upper() for each in places)])
        takes = _taken(with_settings[name], table) if name in with_settings else ""
        rows.append((f"`{usage}`", command.help, takes))
        for each in command.params:
            if each not in places and not (name in with_settings and each.name in table.flags):
                variable = f" Also `{each.envvar}`." if each.envvar else ""
                default = f" Default: {each.default}." if each.default else ""
                flag = _flag(each.opts[0], each.metavar)
                own[flag, each.help + default + variable].append(f"`{name}`")

    sections = defaultdict(list)
    for name, option in table.flags.items():
        flags = [_flag(flag, option.metavar) for flag in (flag_of(name), option.short) if flag]
        shown = ", ".join(flags) + " †" * (name in NODE_OPTIONS)
        meaning = option.help + " Repeats." * option.repeats
        sections[table.heading(name)].append((shown, option.stated_default, meaning))

    parts = [_OPENING, _table(("command", "job", "options"), rows), _OPTIONS]
    for heading, options in sections.items():
        parts += [f"### {heading}\n", _table(("option", "default", "meaning"), options)]
    own_rows = [(flag, ", ".join(names), meaning) for (flag, meaning), names in own.items()]
    return "\n".join([*parts, _OWN, _table(("flag", "of", "meaning"), own_rows)])


def _taken(command, table):
    """What a command takes or what it does not, whichever is shorter."""
    taken = [name for name, option in table.flags.items() if command.takes(name, option)]
    others = [name for name in table.flags if name not in taken]
    names = (
        "the Fleet options" if n in declared(FleetSettings) else f"`{flag_of(n)}`" for n in others
    )
    said = f"All but {', '.join(dict.fromkeys(names))}."
    if len(taken) < len(others):
        said = f"Only {', '.join(f'`{flag_of(name)}`' for name in taken)}."
    changed = (f"`{flag_of(n)} {v}`" for n, v in command.defaults.items() if n in table.flags)
    return said + "".join(f" By default {each}." for each in changed)


def _flag(flag, metavar):
    return f"`{flag} {metavar}`" if metavar else f"`{flag}`"


def _table(heads, rows):
    lines = [heads, ["---"] * len(heads), *rows]
    return "".join("| " + " | ".join(c.replace("|", r"\|") for c in row) + " |\n" for row in lines)


if __name__ == "__main__":
    PAGE.write_text(render())
