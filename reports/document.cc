#include "reports/document.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "base/units.h"

namespace lockstep {

Cell StatusCell(Status status) {
  if (status == Status::kFail) return {"FAIL", Tone::kBad};
  return {std::string(Name(status)), status == Status::kPass ? Tone::kGood : Tone::kDoubt};
}

std::string Figure(double value) {
  return value >= 99.95 ? WithCommas(std::llround(value))
                        : fmt::format("{:.{}f}", value, value >= 9.995 ? 1 : 2);
}

std::string Mebibytes(int64_t bytes) { return Figure(static_cast<double>(bytes) / (1 << 20)); }

bool Table::IsOfNumbers(size_t column) const {
  bool any = false;
  for (const std::vector<Cell>& row : rows) {
    if (column >= row.size() || row[column].tone != Tone::kPlain) continue;
    const std::string& text = row[column].text;
    if (text.find_first_not_of("0123456789.,+-% ") != std::string::npos) return false;
    any = any || !text.empty();
  }
  return any;
}

void Plot::Add(const std::string& name, Point point) {
  const auto found = std::ranges::find(series, name, &Series::name);
  (found == series.end() ? series.emplace_back(Series{name}) : *found)
      .points.push_back(std::move(point));
}

}  // namespace lockstep
