#!/usr/bin/env python3
"""`python runner.py ...` is `meshproof ...`."""

from meshproof.cli import main

if __name__ == "__main__":
    main()
