#include "suites/pace.h"

#include <algorithm>

#include "suites/meters.h"

namespace lockstep {
namespace {

// Against a multiply-add in a product of many rows.
constexpr double kIndexWeight = 0.25;
constexpr double kScalarWeight = 30;
constexpr double kStateByteWeight = 40;
// A feed unpacks the weights and the keys once, which costs as much as this many more tokens.
constexpr double kTokensPerFeed = 5;
constexpr double kTokensPerKeyScan = 3;

double TokenWork(const Checkpoint& checkpoint) {
  const Config& c = checkpoint.config();
  Weights weights = checkpoint.weights();
  double work = 0;
  ForEachWeight(c, weights, [&](const WeightLayout& /*layout*/, const Matrix& m) {
    if (m.format == Format::kFp8Rows || &m == &weights.embed) return;
    const int64_t used = m.format == Format::kFp4
                             ? m.rows * m.cols * c.experts_per_token / c.experts
                             : m.rows * m.cols;
    work += static_cast<double>(used);
  });
  const int64_t attention = 2 * (c.window + c.index_topk) * c.heads * c.head_dim;
  return work + static_cast<double>(c.layer_count() * attention);
}

}  // namespace

Pace::Pace(const Model& model, Subject& timed)
    : config_(model.config()), token_work_(TokenWork(*model.checkpoint)) {
  // About as much work whatever the model, but at least a token.
  const auto tokens_for = [&](double work, int64_t least, int64_t most) {
    return std::min(std::clamp(static_cast<int64_t>(work / token_work_), least, most),
                    config_.max_context);
  };
  const std::vector<int32_t> block = Line().Tokens(config_, tokens_for(2e8, 8, 512));
  for (const bool warm : {false, true}) {
    timed.Reset();
    const Stopwatch stopwatch;
    timed.Feed(block, Logits::kAll);
    if (warm) subject.Learn(FeedWork(0, std::ssize(block)), stopwatch.seconds());
  }
  const int64_t steps = std::min(tokens_for(2e7, 1, 256), std::ssize(block));
  const auto slow = ReferenceSubject(model, {}, Numerics::kPublished);
  const Stopwatch stopwatch;
  slow->Feed(std::span(block).first(steps), Logits::kNone);
  reference.Learn(ReferenceWork(0, steps), stopwatch.seconds());
}

double Pace::IndexWork(int64_t position) const {
  int64_t keys = 0;
  for (const LayerConfig& layer : config_.layers) {
    if (!layer.is_index_source) continue;
    const int64_t most = layer.uses_candidates
                             ? config_.candidate_blocks * config_.candidate_block_size
                             : kMaxContext;
    keys += std::min(position / layer.ratio, most);
  }
  return static_cast<double>(keys) * static_cast<double>(config_.index_heads * config_.index_dim) *
         kIndexWeight;
}

double Pace::ReferenceWork(int64_t start, int64_t count) const {
  return static_cast<double>(count) * (token_work_ + IndexWork(start + count / 2));
}

double Pace::FeedWork(int64_t start, int64_t count) const {
  const auto tokens = static_cast<double>(count);
  return (tokens + kTokensPerFeed) * token_work_ +
         (tokens + kTokensPerKeyScan) * IndexWork(start + count / 2);
}

double Pace::CaseWork(const Case& c) const {
  const double state_work =
      kStateByteWeight * static_cast<double>(StateBytes(config_, c.line.start));
  const int64_t chunk = c.knobs.chunk_tokens;
  double work = 0;
  Walker walker;
  for (const Step& step : c.steps) {
    const bool begins = step.kind == Step::Kind::kBegin;
    const int64_t from = c.line.start + (begins ? 0 : walker.offset());
    const int64_t fed = begins && c.line.start > 0 ? 0 : step.count;
    if (fed == 0) work += state_work;
    for (int64_t done = 0; done < fed; done += chunk) {
      work += FeedWork(from + done, std::min(chunk, fed - done)) *
              (c.knobs.isa == "scalar" ? kScalarWeight : 1);
    }
    walker.Take(step);
  }
  return work;
}

}  // namespace lockstep
