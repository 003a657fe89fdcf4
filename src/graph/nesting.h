#pragma once

namespace tercel {

/// How deep subgraphs, types and values may nest. ORT's protobuf parser stops at 33 subgraphs.
inline constexpr int kMaxNesting = 64;

}  // namespace tercel
