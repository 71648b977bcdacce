// The rows batch and speculative.
#include <algorithm>

#include "bench/run_checks.h"
#include "bench/timed_engine.h"

namespace lockstep {
namespace {

// As in the released model's drafts.
constexpr int64_t kGuessesPerBlock = 5;
constexpr int64_t kPassesInPlace = 21;

// A block of a speculative decode, within the timed tokens.
struct VerifiedBlock {
  int64_t first, count, reject;
};

// The guesses are the text's own tokens, so the rejected ones' logits are known too. As many stay
// as keep the acceptance rate so far nearest to the one that is wanted.
std::vector<VerifiedBlock> VerifiedBlocks(int64_t tokens, int64_t percent) {
  std::vector<VerifiedBlock> blocks;
  int64_t drafted = 0;
  int64_t accepted = 0;
  for (int64_t first = 0; first < tokens; first += blocks.back().count - blocks.back().reject) {
    const int64_t guesses = std::min(kGuessesPerBlock, tokens - first - 1);
    drafted += guesses;
    const int64_t more = std::clamp<int64_t>((drafted * percent + 50) / 100 - accepted, 0, guesses);
    accepted += more;
    blocks.push_back({first, guesses + 1, guesses - more});
  }
  return blocks;
}

}  // namespace

SlotLimits LimitsOf(const RowLabel& label) {
  return {label.sequences, label.kind == RowKind::kSpeculative ? kGuessesPerBlock : 0};
}

std::string TimedEngine::WhyUnableInSlots(const RowLabel& label) const {
  if (label.kind != RowKind::kBatch && label.kind != RowKind::kSpeculative) return "";
  const char* const word = label.kind == RowKind::kBatch ? "slots" : "rollback";
  if (!engine_.can().contains(word)) return fmt::format("the engine does not offer '{}'", word);
  const SlotLimits& granted = engine_.granted();
  if (granted.Max(LimitsOf(label)) == granted) return "";
  return label.kind == RowKind::kBatch
             ? fmt::format("the engine grants only {} slots; see --sequences", granted.slots)
             : fmt::format("the engine takes back at most {} tokens, and not {}",
                           granted.max_reject, kGuessesPerBlock);
}

// All sequences go on from the same base, each with tokens of its own.
void TimedEngine::TimeBatch(const RunInput& input, const EngineTraits& traits, Sample& sample) {
  std::vector<RunInput> inputs;
  for (int64_t i = 0; i < input.label.sequences; ++i) {
    inputs.push_back(context_.expected_results.InputFor(input.label, input.variant, i));
    context_.expected_results.Expect(inputs.back());
  }
  // Every other sequence is a step behind, and the places rotate, so that mixing them up shows.
  std::vector<std::vector<float>> logits(inputs.size());
  const auto run_pass = [&](int64_t pass) {
    std::vector<SlotFeed> feeds;
    for (size_t i = 0; i < inputs.size(); ++i) {
      const RunInput& one = inputs[(i + pass / kPassesInPlace) % inputs.size()];
      const int64_t token = pass - one.sequence % 2;
      if (token >= 0 && token < std::ssize(one.tokens))
        feeds.push_back({one.sequence, std::span(one.tokens).subspan(token, 1), Logits::kLast});
    }
    if (feeds.empty()) return;
    const std::vector<std::vector<float>> rows = engine_.FeedBatch(feeds);
    for (size_t i = 0; i < rows.size(); ++i)
      std::ranges::copy(rows[i], std::back_inserter(logits[feeds[i].slot]));
  };
  for (const RunInput& one : inputs) {
    engine_.Select(one.sequence);
    engine_.Reset();
    engine_.Feed(std::span(one.tokens).last(1), Logits::kLast);
  }
  // An engine may compile or capture something for a batch of this size.
  for (int i = 0; i < 2 && input.end() > 3; ++i) run_pass(1);
  for (const RunInput& one : inputs) {
    engine_.Select(one.sequence);
    GoToBase(input, traits);
  }
  logits.assign(inputs.size(), {});
  Time(sample, [&] {
    for (int64_t pass = 0; pass <= std::ssize(input.tokens); ++pass) run_pass(pass);
  });
  sample.sequences = input.label.sequences;
  sample.computed = sample.sequences * std::ssize(input.tokens);
  sample.reused = sample.sequences * input.start;
  CheckCounts(input, sample);
  // The first comes last, so that its digest stays and its slot is selected.
  std::ranges::reverse(inputs);
  for (const RunInput& one : inputs) {
    engine_.Select(one.sequence);
    Check(one, traits, logits[one.sequence], sample);
  }
}

// An engine with a draft head makes a draft before each block, and its guesses are then replaced.
void TimedEngine::TimeSpeculation(const RunInput& input, const EngineTraits& traits,
                                  Sample& sample) {
  const std::vector<VerifiedBlock> blocks =
      VerifiedBlocks(std::ssize(input.tokens), input.label.acceptance_percent);
  const bool has_drafts = engine_.can().contains("drafts") && config_.has_draft();
  const int64_t vocab = config_.vocab;
  // Each position's row as it was computed first, perhaps for a rejected token, and as it was last.
  std::vector<float> first_rows, kept_rows;
  std::vector<Draft> drafts;
  std::vector<int64_t> counts;
  const auto decode = [&](std::span<const VerifiedBlock> some) {
    first_rows = kept_rows = {};
    drafts = {};
    counts = {};
    sample.computed = 0;
    for (const VerifiedBlock& block : some) {
      if (has_drafts)
        drafts.push_back(engine_.MakeDraft(input.tokens[counts.emplace_back(block.first)]));
      const SlotFeed feed{0, std::span(input.tokens).subspan(block.first, block.count),
                          Logits::kAll, block.reject};
      const std::vector<float> rows = engine_.FeedBatch({&feed, 1}).front();
      first_rows.insert(first_rows.end(),
                        rows.begin() + std::ssize(first_rows) - block.first * vocab, rows.end());
      kept_rows.insert(kept_rows.end(), rows.begin(), rows.end() - block.reject * vocab);
      sample.computed += block.count;
    }
  };
  // As a warm-up, the first block twice, after another text.
  for (int i = 0; i < 2; ++i) {
    engine_.Reset();
    engine_.Feed(std::span(input.tokens).last(1), Logits::kLast);
    decode(std::span(blocks).first(1));
  }
  GoToBase(input, traits);
  Time(sample, [&] { decode(blocks); });
  sample.reused = input.start;
  CheckCounts(input, sample);
  Check(input, traits, kept_rows, sample);
  ExpectedResults& expected = context_.expected_results;
  if (!traits.native)
    return CheckAgainstNoise(config_, expected, input, first_rows, {}, {}, sample);
  std::optional<Mismatch> mismatch = LogitMismatch(config_, first_rows, kept_rows, input.start);
  const std::vector<Draft> right = expected.DraftsAfter(input, counts);
  for (size_t i = 0; i < drafts.size() && !mismatch; ++i)
    mismatch = DraftMismatch(config_, drafts[i], right[i], input.start + counts[i]);
  if (mismatch) MarkWrong(sample, mismatch->location.Text(), mismatch->location);
}

}  // namespace lockstep
