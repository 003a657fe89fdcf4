"""The operator table against ONNX's schemas, and the page that is generated from it."""

from collections import defaultdict

from onnx import defs

import tercel
from tools import operator_page

NO_LIMIT = 2**31 - 1


def standard_operators():
    """For each inference operator, its first opset and the widest arities that any version has."""
    versions = defaultdict(list)
    for schema in defs.get_all_schemas_with_history():
        if schema.domain in ("", "ai.onnx.ml"):
            versions[schema.domain, schema.name].append(schema)

    def arity(schemas, side):
        most = max(getattr(schema, f"max_{side}") for schema in schemas)
        return min(getattr(schema, f"min_{side}") for schema in schemas), None if most == NO_LIMIT else most

    return {
        key: (min(s.since_version for s in schemas), arity(schemas, "input"), arity(schemas, "output"))
        for key, schemas in versions.items()
    }


def accepts(count, wanted):
    """The table may ask for fewer than ONNX, since it counts only those that cannot be left empty."""
    return count[0] <= wanted[0] and count[1] == wanted[1]


def test_the_table_has_every_standard_operator():
    table = {(op["domain"], op["name"]): op for op in tercel.builtin_operators()}
    standard = standard_operators()
    assert sorted(standard.keys() - table.keys()) == []
    for key, (since, inputs, outputs) in standard.items():
        op = table[key]
        assert op["since"] == since, op
        assert accepts(op["inputs"], inputs) and accepts(op["outputs"], outputs), op


def test_no_operator_is_defined_twice():
    keys = [(op["domain"], op["name"]) for op in tercel.builtin_operators()]
    assert keys == sorted(set(keys))


def test_the_page_is_current():
    assert operator_page.PAGE.read_text(encoding="utf-8") == operator_page.render(), "run `make operators`"
