"""For a shell: eval "$(python -m tests.standins.accelerator)"."""

import shlex
import sys

from tests.standins.accelerator import environment
from tests.standins.accelerator.compiler import CannotCompile

try:
    for name, value in environment().items():
        print(f"export {name}={shlex.quote(value)}")
except CannotCompile as error:
    print("false")  # or `eval` would succeed, and what follows would run without the stand-in
    sys.exit(str(error))
