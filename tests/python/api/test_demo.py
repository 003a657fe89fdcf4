"""The demo reads its digits as well as the library that trained it."""

import re
import subprocess
import sys
from pathlib import Path


def test_demo():
    script = Path(__file__).parents[3] / "examples" / "digits" / "classify.py"
    output = subprocess.check_output([sys.executable, script], text=True)
    right, total = map(int, re.search(r"(\d+) of (\d+) held-out", output).groups())
    assert total == 450 and right / total > 0.97
