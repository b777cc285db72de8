"""The `meshproof` command."""

import gc


def main() -> None:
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
