#pragma once

#include "graph/graph.h"

namespace tercel {

struct OpsetImport {
  /// Empty for ai.onnx.
  std::string domain;
  int version = 0;
};

/// A model-local function. Its body's inputs and outputs are its parameters and results.
struct Function {
  std::string name, domain, overload;
  Graph body;
  /// The attributes without a default.
  std::vector<std::string> attribute_names;
  Attributes defaults;
  std::vector<OpsetImport> opsets;
  std::string extra;
};

/// One .onnx file.
struct Model {
  int64_t ir_version = 0;
  int64_t model_version = 0;
  std::string producer_name, producer_version, domain, doc_string, graph_doc_string;
  std::vector<std::pair<std::string, std::string>> metadata;
  std::vector<OpsetImport> opsets;
  std::vector<Function> functions;
  Graph graph;
  /// Protobuf fields that the engine has no use for, kept for saving.
  std::string extra;
};

}  // namespace tercel
