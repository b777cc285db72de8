#!/usr/bin/env python3
"""`python runner.py ...` is `meshproof ...`."""

from meshproof.__main__ import main

if __name__ == "__main__":
    main()
