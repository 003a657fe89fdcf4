"""Faults in the C++ sources that neither the compiler nor the linker reports."""

import re
from collections import defaultdict
from pathlib import Path

ROOT = Path(__file__).parents[2]


def linked_types(path):
    """The qualified names of the types that a file defines outside any unnamed namespace."""
    namespaces = []
    for line in path.read_text().splitlines():
        if opened := re.fullmatch(r"namespace ?([\w:]*) \{", line):
            namespaces.append(opened[1])
        elif line.startswith("}  // namespace"):
            namespaces.pop()
        elif defined := re.match(r"(?:struct|class) (?:TERCEL_API )?([\w:]+)(?: [^;]*)? \{", line):
            if all(namespaces):
                yield "::".join([*namespaces, defined[1]])


def test_no_two_types_share_a_name():
    """The linker would merge their inline functions, and one type would get the other's destructor."""
    files = defaultdict(list)
    for folder in ("include", "src", "cli"):
        for path in [*(ROOT / folder).rglob("*.h"), *(ROOT / folder).rglob("*.cpp")]:
            for name in linked_types(path):
                files[name].append(path.name)
    assert files["tercel::Tensor"] == ["tensor.h"]
    assert {name: places for name, places in files.items() if len(places) > 1} == {}
