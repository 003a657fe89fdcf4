#include "tercel/table.h"

#include <cmath>

#include "core/convert.h"
#include "core/read_number.h"
#include "core/strided.h"

namespace tercel {
namespace {

using Row = std::vector<std::string>;

bool is_blank(const std::string& cell) { return cell.empty(); }

/// Letters in either case, and spaces and hyphens as underscores.
std::string folded(std::string text) {
  for (char& letter : text)
    letter = letter == ' ' || letter == '-'   ? '_'
             : letter >= 'A' && letter <= 'Z' ? letter + ('a' - 'A')
                                              : letter;
  return text;
}

template <class Number>
std::optional<Number> parse(std::string text, bool decimal_comma) {
  for (char& letter : text)
    letter = !decimal_comma ? letter : letter == ',' ? '.' : letter == '.' ? ',' : letter;
  if (folded(text) == "true" || folded(text) == "false") return folded(text) == "true";
  if (const size_t point = text.find_last_not_of('0');
      std::is_integral_v<Number> && point != std::string::npos && text[point] == '.')
    text.erase(point);  // "2.0" is whole.
  Number value{};
  const char* end = text.data() + text.size();
  const auto [last, error] =
      read_number(text.data() + (text.starts_with('+') && !text.starts_with("+-")), end, value);
  return error == std::errc() && last == end ? std::optional(value) : std::nullopt;
}

/// How many columns an input takes; -1 for any number.
int64_t width_of(const ValueInfo& input) {
  const auto& shape = input.type.shape;
  TERCEL_CHECK(input.type.kind == ValueType::Kind::Tensor && shape && !shape->empty(),
               "input \"{}\" is {}, which is no table", input.name, input.type);
  int64_t width = 1;
  for (const Dimension& dim : std::span(*shape).subspan(1)) {
    TERCEL_CHECK(dim.size >= 0 || shape->size() == 2, "input \"{}\" is {}, which is no table", input.name,
                 input.type);
    width = checked_mul(width, dim.size);
  }
  return width;
}

class Sheet {
 public:
  Sheet(Rows rows, const Session& session, const TableOptions& options, std::vector<std::string>& notes)
      : rows_(std::move(rows)), options_(options), notes_(notes) {
    size_t width = 0, fullest = 0;
    const auto filled = [](const Row& row) {
      return row.size() - std::count_if(row.begin(), row.end(), is_blank);
    };
    for (const Row& row : rows_)
      width = std::max(width, row.size()), fullest = std::max(fullest, filled(row));
    for (size_t i = 0; i < rows_.size(); ++i) {
      const bool is_title = data_.empty() && filled(rows_[i]) == 1 && fullest > 1 &&
                            !is_number(*std::find_if_not(rows_[i].begin(), rows_[i].end(), is_blank));
      if (is_title) notes_.push_back(format("row {} is taken for a title", i + 1));
      if (!is_title && filled(rows_[i]) > 0) data_.push_back(i);
    }
    TERCEL_CHECK(!data_.empty(), "the table is empty");
    for (size_t column = 0; column < width; ++column) {
      if (std::any_of(data_.begin(), data_.end(), [&](size_t row) {
            return column < rows_[row].size() && !is_blank(rows_[row][column]);
          }))
        columns_.push_back(column);
    }
    const Row& first = rows_[data_[0]];
    // One input of text could start with anything, so there the first row must be a heading.
    const bool needs_heading = session.inputs().size() > 1 || !options.columns.empty() ||
                               session.inputs()[0].type.dtype == DType::String;
    if (needs_heading ||
        std::none_of(first.begin(), first.end(), [&](const std::string& cell) { return is_number(cell); })) {
      heading_ = first;
      notes_.push_back(format("row {} is taken for the heading", data_[0] + 1));
      data_.erase(data_.begin());
    }
    TERCEL_CHECK(!data_.empty(), "the table has a heading, but no rows");
    const Row& last = rows_[data_.back()];
    if (folded(*std::find_if_not(last.begin(), last.end(), is_blank)).starts_with("total"))
      notes_.push_back(format("row {} looks like a total, but is fed as the others are", data_.back() + 1));
  }

  int64_t row_count() const { return std::ssize(data_); }

  /// The columns that feed each input.
  std::vector<std::vector<size_t>> assign(std::span<const ValueInfo> inputs) const {
    Row names = options_.columns;
    const bool by_name =
        names.empty() && (inputs.size() > 1 || (width_of(inputs[0]) == 1 && columns_.size() > 1));
    for (size_t i = 0; by_name && i < inputs.size(); ++i) names.push_back(inputs[i].name);
    std::vector<size_t> chosen = names.empty() ? columns_ : std::vector<size_t>();
    if (names.empty() && !heading_.empty() && chosen.size() > 1)
      notes_.emplace_back(
          "the model does not name its columns, so they are fed in the file's order; --columns gives "
          "another");
    for (const std::string& name : names) chosen.push_back(column_called(name));
    std::vector<std::vector<size_t>> shares;
    int64_t used = 0;
    for (const ValueInfo& input : inputs) {
      const int64_t left = std::max<int64_t>(std::ssize(chosen) - used, 0),
                    width = width_of(input) < 0 ? left : width_of(input);
      if (width <= left) shares.emplace_back(chosen.begin() + used, chosen.begin() + used + width);
      used += width;
    }
    TERCEL_CHECK(used == std::ssize(chosen),
                 "the model takes {} columns, but {} are given; name the ones to feed with --columns", used,
                 chosen.size());
    return shares;
  }

  Tensor read(const ValueInfo& input, const std::vector<size_t>& columns) {
    const DType dtype = input.type.dtype;
    const Tensor values = Tensor::empty(dtype == DType::String ? dtype
                                        : is_float(dtype)      ? DType::Float64
                                                               : DType::Int64,
                                        {row_count(), std::ssize(columns)});
    int64_t next = 0, missing = 0;
    for (const size_t row : data_) {
      for (const size_t column : columns) {
        TERCEL_CHECK(column < rows_[row].size(), "row {} has only {} cells", row + 1, rows_[row].size());
        const std::string& cell = rows_[row][column];
        if (dtype == DType::String) {
          values.data<std::string>()[next++] = cell;
        } else if (is_float(dtype)) {
          missing += is_blank(cell);
          values.data<double>()[next++] = is_blank(cell) ? NAN : number<double>(row, column, "a number");
        } else {
          const auto value = number<int64_t>(row, column, "a whole number");
          TERCEL_CHECK(
              dtype == DType::Int64 || to_scalar<int64_t>(cast(Tensor::scalar(value), dtype)) == value,
              "row {}, column {}: {} does not fit in {}", row + 1, column + 1, value, dtype);
          values.data<int64_t>()[next++] = value;
        }
      }
    }
    if (missing > 0)
      notes_.push_back(format("empty cells of \"{}\" are fed as NaN: {}", input.name, missing));
    Shape shape = {row_count()};
    for (const Dimension& dim : std::span(*input.type.shape).subspan(1))
      shape.push_back(dim.size < 0 ? std::ssize(columns) : dim.size);
    return (dtype == DType::String ? values : cast(values, dtype)).reshaped(shape);
  }

 private:
  /// In either notation.
  static bool is_number(const std::string& cell) {
    return parse<double>(cell, false) || parse<double>(cell, true);
  }

  template <class Number>
  Number number(size_t row, size_t column, std::string_view kind) const {
    const std::string& cell = rows_[row][column];
    const auto value = parse<Number>(cell, options_.decimal_comma);
    TERCEL_CHECK(value, "row {}, column {}: \"{}\" is not {}{}", row + 1, column + 1, cell, kind,
                 !parse<Number>(cell, !options_.decimal_comma) ? ""
                 : options_.decimal_comma ? " with a decimal comma"
                                          : "; if its comma is a decimal one, give --decimal-comma");
    return *value;
  }

  size_t column_called(const std::string& name) const {
    std::vector<size_t> found;
    for (const bool exactly : {true, false}) {
      const bool is_settled = !found.empty();
      for (size_t i = 0; i < heading_.size() && !is_settled; ++i) {
        if (exactly ? heading_[i] == name : folded(heading_[i]) == folded(name)) found.push_back(i);
      }
    }
    TERCEL_CHECK(found.size() == 1, "{} called \"{}\"; the headings are: {}",
                 found.empty() ? "no column is" : "several columns are", name,
                 heading_.empty() ? "none" : join(heading_));
    return found[0];
  }

  Rows rows_;
  const TableOptions& options_;
  std::vector<std::string>& notes_;
  Row heading_;
  /// The rows and the columns that hold data.
  std::vector<size_t> data_, columns_;
};

/// Keeps a spreadsheet from running text as a formula, and from turning it into another number or a date.
std::string as_text_cell(const std::string& text) {
  const bool is_plain_integer = text.find_first_not_of("0123456789") == std::string::npos &&
                                text.size() <= 15 && (text == "0" || !text.starts_with('0'));
  const bool looks_numeric = text.find_first_not_of("0123456789.,:/-%eE ") == std::string::npos &&
                             text.find_first_of("0123456789") != std::string::npos;
  const bool is_formula = text.find_first_of("=+-@\t\r'") == 0;
  return is_formula || (looks_numeric && !is_plain_integer) ? "'" + text : text;
}

Row cells_of(const Tensor& tensor, bool decimal_comma) {
  const DType dtype = tensor.dtype();
  Row cells;
  const auto add = [&]<class T>(T) {
    for (const T value : to_vector<T>(tensor)) cells.push_back(format("{}", value));
    for (std::string& cell : cells) std::replace(cell.begin(), cell.end(), '.', decimal_comma ? ',' : '.');
  };
  if (dtype == DType::String) {
    for (const std::string& text : tensor.span<std::string>()) cells.push_back(as_text_cell(text));
  } else if (is_float(dtype)) {
    dtype == DType::Float64 ? add(double{}) : add(float{});
  } else {
    dtype == DType::UInt64 ? add(uint64_t{}) : add(int64_t{});
  }
  return cells;
}

/// Adds an output's columns to `rows`, and their names to `heading`.
void append_output(const std::string& name, const Value& value, std::span<Row> rows, Row& heading,
                   bool decimal_comma) {
  const auto add_heading = [&](const auto& key) {
    heading.push_back(as_text_cell(format("{}[{}]", name, key)));
  };
  const bool has_maps = value.kind() == Value::Kind::Sequence && value.items().size() == rows.size() &&
                        value.items()[0].kind() == Value::Kind::Map;
  if (has_maps) {
    const Tensor& keys = value.items()[0].keys();
    for (int64_t i = 0; i < keys.size(); ++i)
      keys.dtype() == DType::String ? add_heading(keys.data<std::string>()[i])
                                    : add_heading(keys.data<int64_t>()[i]);
    for (size_t i = 0; i < rows.size(); ++i) {
      for (std::string& cell : cells_of(value.items()[i].values(), decimal_comma))
        rows[i].push_back(std::move(cell));
    }
    return;
  }
  TERCEL_CHECK(value.is_tensor() && (rows.size() == 1 || (value.tensor().rank() > 0 &&
                                                          value.tensor().dim(0) == std::ssize(rows))),
               "output \"{}\" is {}, which is not a row for each of the {} rows", name, value, rows.size());
  Row cells = cells_of(value.tensor(), decimal_comma);
  const size_t width = cells.size() / rows.size();
  for (size_t i = 0; i < width; ++i) width == 1 ? heading.push_back(as_text_cell(name)) : add_heading(i);
  for (size_t i = 0; i < cells.size(); ++i) rows[i / width].push_back(std::move(cells[i]));
}

}  // namespace

TableReport run_table(const Session& session, Rows rows, const TableOptions& options) {
  const std::span<const ValueInfo> inputs = session.inputs();
  TERCEL_CHECK(!inputs.empty(), "the model takes no input");
  TableReport report;
  Sheet sheet(std::move(rows), session, options, report.notes);
  const std::vector<std::vector<size_t>> shares = sheet.assign(inputs);
  std::vector<Tensor> columns;
  for (size_t i = 0; i < inputs.size(); ++i) columns.push_back(sheet.read(inputs[i], shares[i]));
  // A model that was exported for one row runs once for each.
  const int64_t batch = (*inputs[0].type.shape)[0].size == 1 ? 1 : sheet.row_count();
  report.rows.resize(sheet.row_count() + 1);
  for (int64_t start = 0; start < sheet.row_count(); start += batch) {
    std::vector<Value> feed;
    feed.reserve(columns.size());
    for (const Tensor& column : columns) feed.emplace_back(narrow(column, 0, start, batch));
    const std::vector<Value> outputs = session.run(feed);
    report.rows[0].clear();
    for (size_t i = 0; i < outputs.size(); ++i)
      append_output(session.outputs()[i].name, outputs[i], std::span(report.rows).subspan(start + 1, batch),
                    report.rows[0], options.decimal_comma);
  }
  return report;
}

}  // namespace tercel
