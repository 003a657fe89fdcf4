"""One module for each family of operators. Each has `cases(n)`, as bench.ops.case describes."""
