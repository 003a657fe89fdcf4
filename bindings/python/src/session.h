#pragma once

#include "values.h"

namespace tercel::python {

/// Adds the classes Session and RunOptions.
void bind_session(nb::module_& module);

/// `run` and `infer` (which may be None) are as for SessionOptions.register_custom_op(). The caller keeps
/// them alive, so that Python's collector sees the references.
CustomOperator custom_operator(std::string domain, std::string name, nb::handle run, nb::handle infer);

/// A list of sizes, names and None; or None if the rank is not known.
nb::object shape_of(const ValueType& type);

}  // namespace tercel::python
