#include "model/token_layouts.h"

#include <algorithm>
#include <array>
#include <optional>
#include <span>
#include <vector>

#include "base/error.h"
#include "base/units.h"

namespace lockstep {
namespace {

using Part = std::string_view;  // Of the text.
using TableRow = std::vector<Part>;
constexpr size_t kNowhere = Part::npos;
constexpr Part kBlanks = " \t\r\n";
constexpr Part kPadded = "attention_mask marks some ids as padding; tokenise without padding";
constexpr Part kNumbered =
    "the first column may be ids, or may number the rows; save a CSV with a header such as "
    "position,token_id, or put the ids in [ ]";
// Of a column or a key. Of several, the first counts.
constexpr std::array<Part, 11> kNamesOfIds = {
    "input_ids", "input_id", "token_ids", "token_id", "tokenid", "prompt_token_ids",
    "prompt",    "ids",      "id",        "tokens",   "token"};

Part Stripped(Part part, Part of) {
  part.remove_prefix(std::min(part.find_first_not_of(of), part.size()));
  return part.substr(0, part.find_last_not_of(of) + 1);
}

bool IsDigits(Part part) {
  return !part.empty() && part.find_first_not_of("0123456789") == kNowhere;
}

// As 1,234 or 12,345.
bool HasThousands(Part part, Part separator) {
  const size_t at = part.find(separator);
  return at <= 3 && IsDigits(part.substr(0, at)) && part.front() != '0' &&
         part.size() == at + separator.size() + 3 && IsDigits(part.substr(at + separator.size()));
}

bool HasOneIdToARow(Part list) {
  for (size_t end = list.find(']'); end != kNowhere; end = list.find(']', end + 1)) {
    const size_t start = list.find_last_of("[]", end - 1);
    if (list[start] == '[' && !IsDigits(Stripped(list.substr(start + 1, end - start - 1), kBlanks)))
      return false;
  }
  return true;
}

// As 0, 0.0 or false do.
bool HoldsZero(Part items) {
  for (size_t start = 0, end = 0; start < items.size(); start = end + 1) {
    end = std::min(items.find_first_of(" ,[]\"\r\n", start), items.size());
    const Part item = items.substr(start, end - start);
    if (!item.empty() && (item.front() == '0' || item.front() == 'f' || item.front() == 'F'))
      return true;
  }
  return false;
}

class IdFinder {
 public:
  IdFinder(Part text, const std::string& source) : text_(text), source_(source) {}

  std::string Find() {
    Part body = text_;
    while ((body = Stripped(body, kBlanks)).starts_with('#') || body.starts_with("sep="))
      body.remove_prefix(std::min(body.find_first_of("\r\n"), body.size()));
    if (body.starts_with('{') || body.starts_with("[{") || body.starts_with("BatchEncoding("))
      return Keeping({IdsOfDictionary(body)});
    for (const Part call : {"tensor(", "array(", "Array(", "torch.tensor(", "np.array("}) {
      if (body.starts_with(call)) return Keeping({OnlyList(body)});
    }
    if (body.starts_with('[') && body.find(']') != kNowhere) RefuseAllButOneList(body);
    if (body.empty() || body.front() == '[') return std::string(text_);
    // A tab may end an empty first cell.
    size_t start = body.data() - text_.data();
    while (start > 0 && text_[start - 1] == '\t') --start;
    body = text_.substr(start);
    if (const auto column = IdsOfTable(body)) return Keeping(*column);
    RefusePrintedTable(body);
    RefuseThousands(body);
    return std::string(text_);
  }

 private:
  [[noreturn]] void RefuseAt(Part part, Part cause) const {
    const Part before = text_.substr(0, part.data() - text_.data());
    const int64_t line =
        std::max(std::ranges::count(before, '\n'), std::ranges::count(before, '\r'));
    Refuse("{}: line {}: {}", source_, line + 1, cause);
  }

  std::string Keeping(const std::vector<Part>& parts) const {
    std::string kept(text_);
    std::ranges::replace_if(
        kept, [](char c) { return c != '\n' && c != '\r'; }, ' ');
    for (const Part part : parts) part.copy(&kept[part.data() - text_.data()], part.size());
    return kept;
  }

  // The first list in `part`, which must be of one sequence.
  Part ListIn(Part part) const {
    part.remove_prefix(std::min(part.find('['), part.size()));
    int64_t depth = 0;
    for (size_t i = 0; i < part.size(); ++i) {
      depth += part[i] == '[' ? 1 : part[i] == ']' ? -1 : 0;
      if (depth > 0) continue;
      const Part list = part.substr(0, i + 1);
      if (list.find("...") != kNowhere)
        RefuseAt(list, "the printed list leaves ids out with '...'; print its .tolist()");
      if (list.find('[', list.find(']')) != kNowhere && !HasOneIdToARow(list))
        RefuseAt(list, "it holds a batch of several sequences; give one of them");
      return list;
    }
    RefuseAt(part, "a list of token ids is missing or does not end; was it cut short?");
  }

  // What follows it, such as the device and the type, may hold no further list.
  Part OnlyList(Part part) const {
    const Part list = ListIn(part);
    const Part rest = part.substr(list.data() + list.size() - part.data());
    if (rest.find('[') != kNowhere) RefuseAt(rest, "it holds several lists; give one of them");
    return list;
  }

  void RefuseAllButOneList(Part body) const {
    const Part list = ListIn(body);
    const Part rest = body.substr(list.size(), body.find('#', list.size()) - list.size());
    if (rest.find_first_of("0123456789") != kNowhere)
      RefuseAt(
          rest,
          "more numbers follow the list, as in a batch or in what R prints; give one list of ids");
  }

  std::optional<Part> ListOfKey(Part body, Part key) const {
    for (const char quote : {'"', '\''}) {
      const std::string quoted = fmt::format("{0}{1}{0}", quote, key);
      const size_t at = body.find(quoted);
      if (at == kNowhere) continue;
      const Part rest = body.substr(at + quoted.size());
      // The value is a list, or a call around one.
      if (rest.substr(0, rest.find('[')).find_first_of(",\"'}") != kNowhere) continue;
      if (rest.find(quoted) != kNowhere)
        RefuseAt(rest, "it holds several sequences; give one of them");
      return ListIn(rest);
    }
    return std::nullopt;
  }

  Part IdsOfDictionary(Part body) const {
    const std::optional<Part> mask = ListOfKey(body, "attention_mask");
    if (mask && HoldsZero(*mask)) RefuseAt(*mask, kPadded);
    std::optional<Part> found;
    for (const Part name : kNamesOfIds) {
      const std::optional<Part> list = ListOfKey(body, name);
      if (!list || list->find_first_of("\"'") != kNowhere) continue;  // That has the tokens' texts.
      if (found && *found != *list)
        RefuseAt(*list, "the object has several lists of ids; give one of them");
      found = list;
    }
    if (!found) RefuseAt(body, "the object has no list under input_ids, token_ids or tokens");
    return *found;
  }

  // Without empty rows. Cells keep their quotes.
  static std::vector<TableRow> RowsOf(Part body, char separator) {
    std::vector<TableRow> rows(1);
    bool quoted = false;
    for (size_t start = 0, i = 0; i <= body.size(); ++i) {
      const char c = i < body.size() ? body[i] : '\n';
      quoted = i < body.size() && quoted != (c == '"');
      if (quoted || (c != separator && c != '\n' && c != '\r')) continue;
      rows.back().push_back(Stripped(body.substr(start, i - start), " "));
      start = i + 1;
      if (separator == ' ' && rows.back().back().empty()) rows.back().pop_back();
      if (c == separator) continue;
      const bool empty =
          std::ranges::all_of(rows.back(), &Part::empty) || rows.back()[0].starts_with("# ");
      empty ? rows.back().clear() : void(rows.emplace_back());
    }
    rows.pop_back();
    return rows;
  }

  static std::optional<size_t> ColumnNamed(const TableRow& header, Part name) {
    for (size_t i = 0; i < header.size(); ++i) {
      std::string cell = Lowercase(std::string(Stripped(header[i], "\" ")));
      std::ranges::replace(cell, ' ', '_');
      if (cell == name) return i;
    }
    return std::nullopt;
  }

  static bool NumbersRows(const std::vector<Part>& cells) {
    return cells.size() > 1 && (CountsFrom(cells, 0) || CountsFrom(cells, 1));
  }

  // As pandas and R print one, with blanks between the cells and perhaps a shorter header.
  void RefusePrintedTable(Part body) const {
    const std::vector<TableRow> rows = RowsOf(body, ' ');
    std::vector<Part> firsts;
    for (const TableRow& row : rows) {
      if (row.size() > 1) firsts.push_back(row[0]);
    }
    if (rows.size() > 2 && firsts.size() + 1 >= rows.size() && NumbersRows(firsts))
      RefuseAt(firsts[0], kNumbered);
  }

  static bool CountsFrom(const std::vector<Part>& cells, size_t first) {
    for (const Part cell : cells) {
      if (Stripped(cell, "\"") != std::to_string(first++)) return false;
    }
    return true;
  }

  // Nothing if the text is a plain list.
  std::optional<std::vector<Part>> IdsOfTable(Part body) const {
    const Part line = body.substr(0, body.find_first_of("\r\n"));
    const size_t found = line.find_first_of(",;\t|");
    const std::vector<TableRow> rows = RowsOf(body, found == kNowhere ? ',' : line[found]);
    if (rows.size() < 2) return std::nullopt;
    const TableRow& header = rows.front();
    const auto column = [&](size_t i, size_t first_row) {
      std::vector<Part> cells;
      for (const TableRow& row : std::span(rows).subspan(first_row)) {
        if (row.size() != header.size())
          RefuseAt(row[0], fmt::format("the row has {} cells, and the header {}", row.size(),
                                       header.size()));
        RefuseThousandsIn(Stripped(row[i], "\""), true);
        cells.push_back(row[i]);
      }
      return cells;
    };
    if (const std::optional<size_t> mask = ColumnNamed(header, "attention_mask")) {
      if (std::ranges::any_of(column(*mask, 1), HoldsZero)) RefuseAt(line, kPadded);
    }
    for (const Part name : kNamesOfIds) {
      const std::optional<size_t> named = ColumnNamed(header, name);
      if (named && !(name == "id" && header.size() > 1 && NumbersRows(column(*named, 1))))
        return OneSequence(column(*named, 1));
    }
    if (header.size() < 2 ||
        std::ranges::any_of(rows, [&](const TableRow& row) { return row.size() != header.size(); }))
      return std::nullopt;
    // pandas and R leave the cell above their row numbers empty.
    const Part corner = Stripped(header[0], "\"");
    if ((corner.empty() || corner.starts_with("Unnamed")) && !rows[1][0].empty()) {
      if (header.size() == 2) return OneSequence(column(1, 1));
      if (rows.size() == 2 && CountsFrom({header.begin() + 1, header.end()}, 0))
        return std::vector(rows[1].begin() + 1, rows[1].end());
      RefuseAt(line, "the table has several columns; name that of the ids token_id");
    }
    if (header.size() > 2 && CountsFrom(header, 0))
      RefuseAt(line,
               "this may be ids, or a header that numbers the columns; save the table without one, "
               "or put the ids in [ ]");
    if (rows.size() < 3 || !IsDigits(corner)) return std::nullopt;
    if (NumbersRows(column(0, 0))) RefuseAt(line, kNumbered);
    if (header.size() == 2 &&
        std::ranges::all_of(rows, [](const TableRow& row) { return row[1] == "0"; }))
      RefuseAt(line, "the comma may be a decimal one; save the ids as whole numbers");
    return std::nullopt;
  }

  // A cell may hold a whole list, if it is the only one.
  std::vector<Part> OneSequence(std::vector<Part> cells) const {
    for (const Part cell : cells) {
      if (cell.empty()) RefuseAt(cell, "the row has no token id");
      if (cells.size() > 1 && Stripped(cell, "\" ").find_first_of(", ") != kNowhere)
        RefuseAt(cell, fmt::format("the cell '{}' is not one token id; give one sequence",
                                   Excerpt(cell, 40)));
    }
    return cells;
  }

  void RefuseThousandsIn(Part word, bool whole_cell) const {
    for (const Part separator : {",", " ", "'", "\xC2\xA0"}) {
      if (HasThousands(word, separator) && (whole_cell || (separator != "," && separator != " ")))
        RefuseAt(word, fmt::format("'{}' is ambiguous: it may be one token id or two; save the ids "
                                   "without thousands separators",
                                   word));
    }
  }

  // In quotes a comma may belong to the number. So it may if other signs separate the ids, and
  // every comma stands where a thousands separator would.
  void RefuseThousands(Part body) const {
    for (size_t open = body.find('"'); open != kNowhere;) {
      const size_t close = std::min(body.find('"', open + 1), body.size());
      RefuseThousandsIn(Stripped(body.substr(open + 1, close - open - 1), " "), true);
      open = body.find('"', close + 1);
    }
    std::optional<Part> first;
    int64_t words = 0;
    bool commas_separate = false;
    for (size_t start = 0, end = 0; start < body.size(); start = end + 1) {
      end = std::min(body.find_first_of(body[start] == '#' ? "\r\n" : " \t\r\n;|", start),
                     body.size());
      const Part word = body.substr(start, end - start);
      if (word.empty() || word.front() == '#') continue;
      ++words;
      RefuseThousandsIn(word, false);
      if (word.find(',') == kNowhere) continue;
      commas_separate = commas_separate || !HasThousands(word, ",");
      if (!first) first = word;
    }
    if (first && words > 1 && !commas_separate) RefuseThousandsIn(*first, true);
  }

  Part text_;
  const std::string& source_;
};

}  // namespace

std::string OnlyTokenIds(std::string_view text, const std::string& source) {
  return IdFinder(text, source).Find();
}

}  // namespace lockstep
