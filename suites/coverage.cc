#include "suites/coverage.h"

#include <algorithm>

#include "base/error.h"
#include "base/units.h"

namespace lockstep {
namespace {

struct NamedItem {
  std::string_view flag;
  std::string value;
  std::function<bool(const CaseResult&)> is_in;
};

std::vector<NamedItem> NamedItems(const CheckOptions& options, const Coverage& coverage) {
  std::vector<NamedItem> items;
  items.reserve(options.suites.size());
  for (const std::string& suite : options.suites)
    items.push_back(
        {"--suites", suite, [&](const CaseResult& c) { return coverage.of_suite(c, suite); }});
  for (const int64_t block : options.blocks_named ? options.blocks : std::vector<int64_t>())
    items.push_back({"--blocks", std::to_string(block),
                     [block](const CaseResult& c) { return c.blocks.contains(block); }});
  for (const Context& context : options.contexts)
    items.push_back({"--contexts", ShortCount(context.tokens),
                     [&](const CaseResult& c) { return coverage.of_context(c, context); }});
  return items;
}

// False if no case is of both.
bool Demand(const NamedItem& a, const NamedItem& b, std::vector<CaseResult>& cases) {
  std::vector<CaseResult*> left_out;
  for (CaseResult& c : cases) {
    if (!a.is_in(c) || !b.is_in(c)) continue;
    if (c.status != Status::kSkip) return true;
    left_out.push_back(&c);
  }
  for (CaseResult* const c : left_out) {
    c->status = Status::kUndecided;
    c->detail = fmt::format("{} names {}, but {}", b.flag, b.value, c->detail);
  }
  return !left_out.empty();
}

}  // namespace

void DemandWhatWasNamed(const CheckOptions& options, const Coverage& coverage,
                        std::vector<CaseResult>& cases) {
  const std::vector<NamedItem> items = NamedItems(options, coverage);
  std::vector<CaseResult> missing;
  for (const NamedItem& item : items) {
    if (Demand(item, item, cases)) continue;
    CaseResult& result = missing.emplace_back();
    result.label = {item.flag == "--suites" ? item.value : "coverage",
                    fmt::format("{} {}", item.flag, item.value), "none", 0};
    result.detail = fmt::format("{} names {}, but no case could try it", item.flag, item.value);
  }
  for (auto a = items.begin(); a != items.end(); ++a) {
    for (auto b = a + 1; b != items.end(); ++b) {
      if (a->flag != b->flag) Demand(*a, *b, cases);
    }
  }
  cases.insert(cases.end(), missing.begin(), missing.end());
}

}  // namespace lockstep
