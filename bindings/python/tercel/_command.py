"""Starts the `tercel` command, which a wheel carries inside this package, beside the library."""

import os
import sys


def main() -> None:
    os.execv(os.path.join(os.path.dirname(__file__), "bin", "tercel"), ["tercel", *sys.argv[1:]])
