#pragma once

#include "core/memory.h"

namespace tercel {

/// Makes the tensors for one result. When a large one is dropped, on any thread, its memory waits here for
/// the next run: fresh pages can cost more than computing what goes into them.
class Recycler {
 public:
  Tensor allocate(DType dtype, const Shape& shape);

 private:
  struct Shelf;
  class Loan;

  std::shared_ptr<Shelf> shelf_;
};

}  // namespace tercel
