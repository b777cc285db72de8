"""The `meshproof` command."""

import gc
import sys


def main() -> None:
    if sys.argv[1:2] == ["gate"]:  # it runs on nodes, which may lack the runner's libraries
        from meshproof.gate import main as gate

        gate.main(sys.argv[2:])
    # Loading makes no garbage, and the exit need not look for any.
    gc.disable()
    from meshproof import cli

    gc.freeze()
    gc.enable()
    try:
        cli.main()
    finally:
        gc.freeze()


if __name__ == "__main__":
    main()
