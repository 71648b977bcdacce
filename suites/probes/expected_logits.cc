#include "suites/probes/expected_logits.h"

#include <algorithm>
#include <cmath>

#include "base/signals.h"

namespace lockstep {
namespace {

constexpr int64_t kMostLogitsPerFeed = 1 << 22;

}  // namespace

double SizeOf(Readout::Rule rule, std::span<const float> values) {
  double size = 0;
  for (const double x : values)
    size = rule == Readout::Rule::kEach ? std::max(size, std::abs(x)) : size + x * x;
  return rule == Readout::Rule::kEach ? size : std::sqrt(size / static_cast<double>(values.size()));
}

ExpectedLogits::ExpectedLogits(const Probe& probe, const Text& text, int64_t length,
                               Subject& engine, int64_t vocab) {
  for (const ReadoutGroup& group : probe.groups) {
    for (const Readout& readout : group.readouts) tables_[&readout] = {};
  }
  engine.Reset();
  const int64_t block = std::clamp<int64_t>(kMostLogitsPerFeed / vocab, 64, 2048);
  for (int64_t begin = 0; begin < length; begin += block) {
    HeldSignals::ThrowIfOneWaits();
    const int64_t count = std::min(block, length - begin);
    const std::vector<float> logits =
        engine.Feed(std::span(text).subspan(begin, count), Logits::kAll);
    for (auto& [readout, table] : tables_) {
      for (int64_t row = 0; row < count; ++row) {
        if (readout->where && !readout->where(text, begin + row)) continue;
        table.positions.push_back(static_cast<int32_t>(begin + row));
        for (int64_t i = 0; i < readout->count; ++i)
          table.values.push_back(logits[row * vocab + readout->Logit(i)]);
      }
    }
  }
  for (auto& [readout, table] : tables_) SetAllowedErrors(*readout, table);
}

void ExpectedLogits::SetAllowedErrors(const Readout& readout, Table& table) {
  std::vector<double> sizes;
  for (size_t at = 0; at < table.values.size(); at += readout.count)
    sizes.push_back(SizeOf(readout.rule, std::span(table.values).subspan(at, readout.count)));
  const auto lit = [&](double size) { return size > readout.least_allowed; };
  const auto last_lit = std::find_if(sizes.rbegin(), sizes.rend(), lit);
  double size = last_lit == sizes.rend() ? 0 : *last_lit;
  table.allowed.resize(sizes.size());
  for (int64_t i = std::ssize(sizes) - 1; i >= 0; --i) {
    const double near = *std::max_element(
        sizes.begin() + i, sizes.begin() + std::min<int64_t>(i + readout.reach, std::ssize(sizes)));
    if (lit(near)) size = near;
    table.allowed[i] =
        static_cast<float>(std::max(readout.tolerance * size, readout.least_allowed));
  }
}

std::vector<ExpectedLogits::Row> ExpectedLogits::Rows(const Readout& readout, int64_t begin,
                                                      int64_t end) const {
  const Table& table = tables_.at(&readout);
  std::vector<Row> rows;
  for (int64_t i = std::ranges::lower_bound(table.positions, begin) - table.positions.begin();
       i < std::ssize(table.positions) && table.positions[i] < end; ++i) {
    rows.push_back({table.positions[i],
                    std::span(table.values).subspan(i * readout.count, readout.count),
                    table.allowed[i]});
  }
  return rows;
}

}  // namespace lockstep
