"""Settings as the command line makes them, with the built-in launchers."""

from meshproof.config import file
from meshproof.launchers.registry import option_table

TABLE = option_table()
load = TABLE.load


def read_config(path):
    return file.read(path, TABLE)
