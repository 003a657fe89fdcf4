#include "csv_file.h"

#ifdef TERCEL_HAS_CSV
#include <csv.h>
#endif

#include "report.h"

namespace tercel::cli {

bool is_csv(std::string_view path) {
  return path.ends_with(".csv") || path.ends_with(".CSV") || path.ends_with(".tsv");
}

#ifdef TERCEL_HAS_CSV
namespace {

struct Reading {
  CsvFile file;
  bool is_well_formed = false;
  int last_ending = 0;

  Reading(std::string_view text, char delimiter) : file{Rows(1), delimiter} {
    const auto add_cell = [](void* cell, size_t size, void* self) {
      static_cast<Reading*>(self)->file.rows.back().emplace_back(static_cast<const char*>(cell), size);
    };
    const auto end_row = [](int ending, void* self) {
      // Empty rows are kept, so that messages count as a spreadsheet does; but CR LF ends only one.
      auto& [file, is_well_formed, last_ending] = *static_cast<Reading*>(self);
      if (ending != '\n' || last_ending != '\r' || !file.rows.back().empty()) file.rows.emplace_back();
      last_ending = ending;
    };
    csv_parser parser{};
    csv_init(&parser, CSV_STRICT | CSV_STRICT_FINI | CSV_REPALL_NL | CSV_APPEND_NULL);
    csv_set_delim(&parser, delimiter);
    is_well_formed = csv_parse(&parser, text.data(), text.size(), add_cell, end_row, this) == text.size() &&
                     csv_fini(&parser, add_cell, end_row, this) == 0;
    csv_free(&parser);
  }

  size_t divided_rows() const {
    return std::count_if(file.rows.begin(), file.rows.end(), [](const auto& row) { return row.size() > 1; });
  }
};

}  // namespace

CsvFile CsvFile::read(const std::string& path) {
  const std::string bytes = read_text(path);
  // A comma comes last, because it may also be in numbers.
  Reading best(bytes, '\t');
  for (const char delimiter : {';', ','}) {
    Reading other(bytes, delimiter);
    if (best.divided_rows() == 0 || other.divided_rows() > best.divided_rows()) best = std::move(other);
  }
  if (!best.is_well_formed) {
    throw Error(ErrorCode::InvalidFile,
                fmt::format("\"{}\", row {}: a quotation mark is out of place, or never closed", path,
                            best.file.rows.size()));
  }
  return best.file;
}

std::string CsvFile::text() const {
  std::string lines;
  for (const auto& row : rows) {
    for (size_t i = 0; i < row.size(); ++i) {
      std::string quoted(2 * row[i].size() + 2, 0);
      quoted.resize(csv_write(quoted.data(), quoted.size(), row[i].data(), row[i].size()));
      const bool is_plain = !row[i].empty() && row[i].find_first_of(",;\t\"\r\n ") == std::string::npos;
      lines.append(i > 0, delimiter).append(is_plain ? row[i] : quoted);
    }
    lines += '\n';
  }
  return lines;
}

#else

CsvFile CsvFile::read(const std::string&) {
  throw Error(ErrorCode::Unsupported, "this build cannot read CSV; build it with libcsv");
}
std::string CsvFile::text() const { return {}; }

#endif

}  // namespace tercel::cli
