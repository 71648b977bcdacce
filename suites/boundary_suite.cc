// Every way of cutting the tokens around a position at which something happens for the first time.
#include <algorithm>
#include <map>

#include "base/units.h"
#include "model/maths.h"
#include "suites/suites.h"

namespace lockstep {
namespace {

// Each way of cutting feeds the prefix again. Beyond this, it is planted instead.
constexpr int64_t kLongestFedPrefix = 1024;

// By the position of the token with which it happens.
using Landmarks = std::map<int64_t, std::string>;

void Mark(Landmarks& landmarks, int64_t position, const std::string& what) {
  std::string& text = landmarks[position];
  if (text.find(what) == std::string::npos) text += (text.empty() ? "" : " and ") + what;
}

// The first of each kind from `from` on.
Landmarks LandmarksFrom(const Config& config, int64_t from) {
  Landmarks landmarks;
  Mark(landmarks, RoundUp(std::max<int64_t>(from, 1), config.window), "a ring wrap");
  for (const LayerConfig& layer : config.layers) {
    if (!layer.is_index_source) continue;
    const int64_t r = layer.ratio;
    if (r > 1) Mark(landmarks, RoundUp(from + 1, r) - 1, fmt::format("a group of {}", r));
    if (from > 0) continue;
    Mark(landmarks, (config.index_topk + 1) * r - 1,
         fmt::format("the first dropped row at ratio {}", r));
    if (layer.makes_candidates) {
      const int64_t rows = config.candidate_blocks * config.candidate_block_size + 1;
      Mark(landmarks, rows * r - 1, "the first dropped candidate block");
    }
  }
  return landmarks;
}

// There may be a cut before each of `places` tokens, from the offset `first` on.
void EveryCut(CaseBuilder& builder, bool planted, int64_t first, int64_t places) {
  for (int64_t cuts = 0; cuts < int64_t{1} << places; ++cuts) {
    builder.Begin(planted ? first - 1 : 0);
    for (int64_t i = 0; i < places; ++i) {
      if ((cuts >> i & 1) == 0) continue;
      const bool long_prefix = builder.offset() == 0 && first > places;
      builder.Feed(first + i - builder.offset(), long_prefix ? Logits::kLast : Logits::kAll);
    }
    builder.Feed(first + places + 1 - builder.offset(), Logits::kAll);
  }
}

}  // namespace

std::vector<Case> BoundaryCases(const Scope& scope) {
  const TokenRange shared = scope.Take(1);
  // The landmarks near position 0 are the same in every context, so the shortest takes them.
  Landmarks landmarks = scope.first ? LandmarksFrom(scope.config, 0) : Landmarks();
  if (scope.midway()) landmarks.merge(LandmarksFrom(scope.config, shared.start + 2));

  std::vector<Case> cases;
  for (const auto& [position, what] : landmarks) {
    const bool slow = scope.knobs.backend.starts_with("cuda-sim") ||
                      (scope.length < 32 && scope.length < scope.FullLength());
    const int64_t places = slow ? 2 : scope.far() && position > shared.start ? 3 : 5;
    const int64_t first = std::max<int64_t>(position - places / 2, 1);
    const int64_t end = first + places + 1;
    if (end > scope.config.max_context) continue;  // It never happens in this model.
    const int64_t longest = shared.start == 0 ? kLongestFedPrefix : kMaxContext;
    const bool on_shared =
        first > shared.start && end - shared.start <= std::min(shared.length, longest);
    const int64_t start = on_shared ? shared.start : first - 1;
    CaseBuilder builder =
        scope.NewCase({start, end - start}, "mixed",
                      fmt::format("every cut around {} at {}", what, WithCommas(position)));
    EveryCut(builder, start > 0, first - start, places);
    builder.AddTo(cases);
  }
  return cases;
}

}  // namespace lockstep
