"""Starts the `tercel` command, which a wheel carries inside this package, beside the library."""

import os
import subprocess
import sys


def main() -> None:
    package = os.path.dirname(__file__)
    if sys.platform == "win32":  # There, execv neither waits nor passes on the exit code.
        sys.exit(subprocess.call([os.path.join(package, "tercel.exe"), *sys.argv[1:]]))
    os.execv(os.path.join(package, "bin", "tercel"), ["tercel", *sys.argv[1:]])
