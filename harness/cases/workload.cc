#include "harness/cases/workload.h"

#include <algorithm>
#include <cstring>

#include "base/stopwatch.h"
#include "base/supervisor.h"

namespace lockstep {
namespace {

// Against a multiply-add in a product of many rows.
constexpr double kIndexWeight = 0.25;
constexpr double kReferenceIndexWeight = 2 * kIndexWeight;
constexpr double kScalarWeight = 30;
constexpr double kSimulatorWeight = 200;
constexpr double kStateByteWeight = 40;
constexpr double kLayerOverhead = 2.3e5;  // Norms, roundings and routing: most of a narrow layer.
// A feed unpacks the weights and the keys once, which costs as much as this many more tokens.
constexpr double kTokensPerFeed = 5;
constexpr double kTokensPerKeyScan = 8;

// The reference takes a weight of this size on all cores, and long rows suit its loops.
constexpr int64_t kLargeWeight = 1 << 20;
constexpr double kSparedShare = 0.9;

// Of a case that brings its own model, which is always small.
constexpr double kOwnModelWork = 3e9;

double WeightOf(const Knobs& knobs) {
  return knobs.backend.starts_with("cuda-sim")             ? kSimulatorWeight
         : knobs.isa == "scalar" && knobs.backend == "cpu" ? kScalarWeight
                                                           : 1;
}

double TimeFeed(Subject& subject, const std::vector<int32_t>& tokens) {
  subject.Reset();
  const Stopwatch stopwatch;
  subject.Feed(tokens, Logits::kAll);
  return stopwatch.seconds();
}

}  // namespace

Workload::Workload(const Checkpoint& checkpoint) : config_(checkpoint.config()) {
  const Config& c = config_;
  Weights weights = checkpoint.weights();
  ForEachWeight(c, weights, [&](const WeightLayout& /*layout*/, const Matrix& m) {
    if (m.format == Format::kFp8Rows || &m == &weights.embed) return;
    const int64_t used = m.format == Format::kFp4
                             ? m.rows * m.cols * c.experts_per_token / c.experts
                             : m.rows * m.cols;
    token_work_ += static_cast<double>(used);
    if (m.rows * m.cols >= kLargeWeight) spared_work_ += kSparedShare * static_cast<double>(used);
  });
  const auto attention = static_cast<double>(2 * (c.window + c.index_topk) * c.heads * c.head_dim);
  token_work_ += static_cast<double>(c.layer_count()) * (attention + kLayerOverhead);
}

double Workload::OfIndexer(int64_t position, int64_t layers) const {
  int64_t keys = 0;
  for (const LayerConfig& layer : std::span(config_.layers).first(layers)) {
    if (!layer.is_index_source) continue;
    const int64_t most = layer.uses_candidates
                             ? config_.candidate_blocks * config_.candidate_block_size
                             : kMaxContext;
    keys += std::min(position / layer.ratio, most);
  }
  return static_cast<double>(keys) * static_cast<double>(config_.index_heads * config_.index_dim);
}

double Workload::OfReference(int64_t start, int64_t count) const {
  return static_cast<double>(count) *
         (token_work_ - spared_work_ +
          kReferenceIndexWeight * OfIndexer(start + count / 2, config_.layer_count()));
}

double Workload::OfFeed(int64_t start, int64_t count) const {
  const auto tokens = static_cast<double>(count);
  return (tokens + kTokensPerFeed) * token_work_ +
         (tokens + kTokensPerKeyScan) * kIndexWeight *
             OfIndexer(start + count / 2, config_.layer_count());
}

double Workload::OfLongPrefill(int64_t start, int64_t count) const {
  const int64_t layers = config_.kv_sources.empty() ? 0 : config_.kv_sources.back();
  const int64_t tail = std::min(count, (config_.layer_count() - layers) * config_.window / 2);
  const double share =
      (static_cast<double>(layers) + 0.2) / static_cast<double>(config_.layer_count());
  return static_cast<double>(count - tail) *
             (share * token_work_ + kIndexWeight * OfIndexer(start + count / 2, layers)) +
         OfFeed(start + count - tail, tail);
}

double Workload::OfCase(const Case& c) const {
  if (!c.shape.empty()) return kOwnModelWork;
  const double state_work =
      kStateByteWeight * static_cast<double>(StateBytes(config_, c.stream.start));
  const int64_t chunk = c.knobs.chunk_tokens;
  double work = 0;
  int64_t prompted = 0;
  StepCursor cursor;
  for (const Step& step : c.steps) {
    const bool begins = step.kind == Step::Kind::kBegin;
    const int64_t from =
        begins ? c.stream.OfText(step.text).start : cursor.At(step).Position(c.stream);
    int64_t fed = begins && from > 0 ? 0 : step.count;
    // The reference makes it too.
    if (step.kind == Step::Kind::kDraft)
      work += kNominalSpeeds.engine / kNominalSpeeds.reference *
              OfReference(0, config_.draft.places) * static_cast<double>(config_.draft.stages) /
              static_cast<double>(config_.layer_count());
    if (step.kind == Step::Kind::kPrompt) {
      // Its cold run, and about as much as is new of it.
      const int64_t fresh =
          std::min(step.count, std::abs(step.count - prompted) + c.knobs.guard_tokens);
      const int64_t blocks = prompted == 0 ? 0 : fresh / c.knobs.replay_block;
      work += OfLongPrefill(0, step.count) + OfLongPrefill(step.count - fresh, fresh) +
              static_cast<double>(blocks) * OfFeed(step.count, 0);
      prompted = step.count;
      fed = 0;
    }
    if (fed == 0 && step.text == 0) work += state_work;
    for (int64_t done = 0; done < fed; done += chunk)
      work += OfFeed(from + done, std::min(chunk, fed - done));
    cursor.Take(step);
  }
  return work * WeightOf(c.knobs);
}

Speeds MeasureSpeeds(const Model& model, const SubjectMaker& make_subject, const Knobs& knobs,
                     double least_timeout) {
  const Workload work(*model.checkpoint);
  // About as much work whatever the model, but at least a token.
  const auto tokens_for = [&](double amount, int64_t least, int64_t most) {
    const auto count = static_cast<int64_t>(amount / work.OfReference(0, 1));
    return TokenStream().Tokens(
        model.config(), std::min(std::clamp(count, least, most), model.config().max_context));
  };
  const std::vector<int32_t> block = tokens_for(1e9 / WeightOf(knobs), 8, 512);
  const double block_work = work.OfFeed(0, std::ssize(block)) * WeightOf(knobs);
  std::array seconds = {block_work / 1e10};  // If it fails even at this, the cases will say how.
  const auto time_subject = [&](size_t /*job*/, Heartbeat& heartbeat) {
    heartbeat.SetTimeout(HangTimeout(4 * block_work, least_timeout));
    heartbeat.Beat("");
    try {
      const auto timed = make_subject(model, knobs);
      TimeFeed(*timed, block);
      seconds[0] = std::min(TimeFeed(*timed, block), TimeFeed(*timed, block));
    } catch (const InputError&) {
      // Likewise.
    }
    return std::vector(BytesOf(seconds).begin(), BytesOf(seconds).end());
  };
  Supervise({time_subject,
             [&](size_t /*job*/, const JobOutcome& outcome) {
               if (outcome.death.empty())
                 std::ranges::copy(outcome.bytes, WritableBytesOf(seconds).begin());
               return false;
             },
             nullptr, 1});

  const std::vector<int32_t> steps = tokens_for(1e8, 1, 256);
  return {work.OfReference(0, std::ssize(steps)) /
              TimeFeed(*ReferenceSubject(model, {}, Numerics::kPublished), steps),
          block_work / seconds[0]};
}

}  // namespace lockstep
