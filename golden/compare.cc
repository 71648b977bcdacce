#include "golden/compare.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <limits>
#include <tuple>
#include <unordered_map>

#include "base/error.h"

namespace lockstep {
namespace {

constexpr int64_t kLast = std::numeric_limits<int64_t>::max();

// Position, layer, stage.
using Moment = std::tuple<int64_t, int64_t, int>;

// A trace does not state a layer's ratio. The first pick of a row shows it; failing that, the count
// of rows does, roughly.
int64_t RatioOf(const Trace& trace, int64_t layer, const Dataset& rows) {
  if (const Dataset* const picks = trace.Find(DatasetName(Stage::kIndexIds, layer))) {
    for (int64_t p = 0; p < picks->rows() && picks->row_size() > 0; ++p) {
      if (picks->Value(p * picks->row_size()) >= 0) return p + 1;
    }
  }
  const Dataset* const tokens = trace.Find("tokens");
  return std::max<int64_t>(
      1, tokens == nullptr || rows.rows() == 0 ? 1 : tokens->rows() / rows.rows());
}

class DatasetComparison {
 public:
  DatasetComparison(const Trace& a, const Trace& b, const std::string& name,
                    std::optional<double> tolerance)
      : a_(a.datasets.at(name)),
        b_(b.datasets.at(name)),
        site_(SiteOfDataset(name)),
        tolerance_(tolerance) {
    result_.name = name;
    const bool rows_alike = a_.shape.size() == b_.shape.size() &&
                            (a_.shape.empty() || std::equal(a_.shape.begin() + 1, a_.shape.end(),
                                                            b_.shape.begin() + 1));
    if (a_.integer != b_.integer || !rows_alike) {
      NoteShapes(kNone);
      return;
    }
    const Axis axis = site_ ? Info(site_->stage).axis : Axis::kAll;
    if (axis == Axis::kRows) ratio_ = RatioOf(a, site_->layer, a_);
    std::unordered_map<int32_t, int64_t> row_in_b;
    int64_t row = 0;
    for (const int32_t number : b.RowNumbers(name, axis)) row_in_b.emplace(number, row++);
    row = 0;
    for (const int32_t number : a.RowNumbers(name, axis)) {
      const auto found = row_in_b.find(number);
      if (found != row_in_b.end()) CompareRow(number, row, found->second);
      ++row;
    }
    const bool sampled = axis == Axis::kNarrow || axis == Axis::kWide;
    if (!sampled && a_.rows() != b_.rows()) NoteShapes(std::min(a_.rows(), b_.rows()));
  }

  const DatasetDifference& result() const { return result_; }
  const std::optional<Moment>& moment() const { return moment_; }

 private:
  // True if this is the earliest difference so far.
  bool Note(int64_t number) {
    Moment moment = {kLast, 0, 0};
    if (site_) {
      const int64_t position = ratio_ == 0 ? number : (number + 1) * ratio_ - 1;
      moment = {position, site_->layer == kNone ? kLast : site_->layer,
                static_cast<int>(site_->stage)};
    } else if (result_.name == "tokens") {
      moment = {number, kNone, 0};
    }
    if (moment_ && *moment_ <= moment) return false;
    moment_ = moment;
    return true;
  }

  void NoteShapes(int64_t number) {
    const auto spell = [](const Dataset& d) {
      return fmt::format("{}[{}]", d.integer ? "int32" : "float32", fmt::join(d.shape, ", "));
    };
    if (Note(number)) {
      result_.first =
          fmt::format("{} is {} against {}", Excerpt(result_.name), spell(a_), spell(b_));
    }
  }

  void CompareRow(int64_t number, int64_t row_a, int64_t row_b) {
    const int64_t size = a_.row_size();
    result_.values += size;
    for (int64_t i = 0; i < size; ++i) {
      const double x = a_.Value(row_a * size + i);
      const double y = b_.Value(row_b * size + i);
      const double distance = x == y ? 0 : std::abs(x - y);
      if (!std::isnan(result_.largest) && !(distance <= result_.largest))
        result_.largest = distance;
      const bool same = a_.integer   ? x == y
                        : tolerance_ ? distance <= *tolerance_
                                     : SameBits(static_cast<float>(x), static_cast<float>(y));
      if (same) continue;
      ++result_.differing;
      if (Note(number)) {
        result_.first =
            fmt::format("{}, element {}: {} against {}", Place(number), i, Text(x), Text(y));
      }
    }
  }

  std::string Place(int64_t number) const {
    const std::string name = Excerpt(result_.name);
    if (!site_ && name != "tokens") return fmt::format("{}, row {}", name, number);
    if (ratio_ == 0) return fmt::format("position {}, {}", number, name);
    return fmt::format("position {}, {}, compressed row {}", std::get<0>(*moment_), name, number);
  }

  std::string Text(double value) const {
    return a_.integer ? fmt::format("{}", static_cast<int64_t>(value))
                      : Spell(static_cast<float>(value));
  }

  const Dataset& a_;
  const Dataset& b_;
  std::optional<Site> site_;
  std::optional<double> tolerance_;
  int64_t ratio_ = 0;  // Above 0 where the rows are compressed rows.
  DatasetDifference result_;
  std::optional<Moment> moment_;
};

}  // namespace

std::string Spell(float value) {
  return fmt::format("{:.9g} (0x{:08x})", value, std::bit_cast<uint32_t>(value));
}

TraceDifference CompareTraces(const Trace& a, const Trace& b, std::optional<double> tolerance) {
  TraceDifference difference;
  std::multimap<Moment, DatasetDifference> in_order;
  const auto is_index = [](const std::string& name) { return name.starts_with("positions_"); };
  for (const auto& [name, dataset] : a.datasets) {
    if (is_index(name)) continue;
    if (b.Find(name) == nullptr) {
      difference.unmatched.push_back(name);
      continue;
    }
    const DatasetComparison comparison(a, b, name, tolerance);
    if (comparison.moment()) in_order.emplace(*comparison.moment(), comparison.result());
    if (name == "tokens") continue;
    if (!comparison.moment() && comparison.result().values == 0 && !dataset.words.empty()) {
      difference.unmatched.push_back(name);
      continue;
    }
    ++difference.compared_datasets;
    difference.compared_values += comparison.result().values;
    difference.largest = std::max(difference.largest, comparison.result().largest);
  }
  for (const auto& [name, dataset] : b.datasets) {
    if (!is_index(name) && a.Find(name) == nullptr) difference.unmatched.push_back(name);
  }
  for (const auto& [moment, dataset] : in_order) difference.datasets.push_back(dataset);
  return difference;
}

}  // namespace lockstep
