// Running a model on rows of text, as a CSV library reads and writes them.
#pragma once

#include "tercel/session.h"

namespace tercel {

using Rows = std::vector<std::vector<std::string>>;

struct TableOptions {
  /// The headings of the columns to feed, in order. If empty, each input takes the column of its name; or a
  /// model of one input takes them all.
  std::vector<std::string> columns = {};
  /// Numbers are read and written as 1,5 rather than 1.5.
  bool decimal_comma = false;
};

struct TableReport {
  /// A heading, then a row of outputs for each row of data. Text that a spreadsheet would take for a formula,
  /// a number or a date has an apostrophe in front.
  Rows rows;
  /// What was assumed on the way.
  std::vector<std::string> notes;
};

/// Empty rows and columns are skipped, and so are titles above the heading. An empty cell is NaN.
TERCEL_API TableReport run_table(const Session& session, Rows rows, const TableOptions& options = {});

}  // namespace tercel
