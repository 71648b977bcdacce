// The texts that benchmarks feed, and what must come of them.
#ifndef LOCKSTEP_BENCH_EXPECTED_RESULTS_H_
#define LOCKSTEP_BENCH_EXPECTED_RESULTS_H_

#include <functional>
#include <map>
#include <optional>
#include <tuple>
#include <vector>

#include "base/digest.h"
#include "bench/options.h"
#include "harness/cases/mismatch.h"

namespace lockstep {

// What one run is given. Rows of one context share a base: the state at `start`.
struct RunInput {
  static constexpr int64_t kStepsAfter = 15;

  RowLabel label;
  int64_t variant;  // Each gives other tokens. 0 is the standard text.
  int64_t start;
  std::vector<int32_t> before;  // The text up to `start`.
  std::vector<int32_t> tokens;  // From there on: those that are timed, or a snapshot's first step.
  std::vector<int32_t> after;   // Single steps that show the state of an engine that hides it.
  int64_t seen = 0;             // How much of the text the engine has been shown before.

  // Of an agent's prompts: its number from 1, and the one whose `before` its own goes on from.
  int64_t turn = 0;
  std::shared_ptr<const RunInput> parent{};
  int64_t sequence = 0;  // Its number in a batch.

  int64_t end() const { return start + std::ssize(tokens); }
  // A cold prefill: all of the text is timed.
  bool from_nothing() const { return label.kind == RowKind::kPrefill && !label.planted; }
  bool decodes() const {
    return label.kind >= RowKind::kDecode && label.kind <= RowKind::kSpeculative;
  }
  Logits logits() const { return decodes() ? Logits::kAll : Logits::kLast; }
  std::vector<int32_t> Text() const;
};

struct ExpectedResult {
  std::vector<float> logits;
  Digest state{};  // After the timed tokens.
  std::vector<float> logits_after;
  // Where the reference, on the last tokens, parts from all this. There should be nothing.
  std::optional<Mismatch> doubt;
};

Digest DigestOf(const State& state);

// Works the answers out with a correct engine on the CPU, in long feeds and with the usual knobs.
// The reference does the last tokens of each again.
class ExpectedResults {
 public:
  // `busy` is called now and then during long work.
  ExpectedResults(Model model, const BenchOptions& options, std::function<void()> busy);

  RunInput InputFor(const RowLabel& label, int64_t variant, int64_t sequence = 0) const;
  uint64_t seed() const { return seed_; }
  const State& Base(const RunInput& input);
  // The other revision differs by one rounding in each layer, so it shows how far rounding goes.
  const ExpectedResult& Expect(const RunInput& input, bool other_revision = false);
  // Worked out anew: only digests are kept.
  State StateAfter(const RunInput& input);
  // The draft after so many of the timed tokens, for each count. The next token is its lead.
  std::vector<Draft> DraftsAfter(const RunInput& input, std::span<const int64_t> counts);

 private:
  struct Oracle {
    std::unique_ptr<Subject> engine;
    std::map<std::tuple<int64_t, bool, int64_t, int64_t>, State> bases;
    std::map<std::tuple<int64_t, bool, int64_t, Logits, int64_t, bool, int64_t, int64_t>,
             ExpectedResult>
        results;
  };

  Oracle& OracleFor(bool other_revision);
  const State& BaseOf(Oracle& oracle, const RunInput& input);
  void Begin(Oracle& oracle, const RunInput& input);
  std::vector<float> FeedLong(Subject& engine, std::span<const int32_t> tokens,
                              Logits logits) const;

  Model model_;
  RowSizes sizes_;
  uint64_t seed_;
  Knobs knobs_;
  std::function<void()> busy_;
  std::array<Oracle, 2> oracles_;
};

}  // namespace lockstep

#endif  // LOCKSTEP_BENCH_EXPECTED_RESULTS_H_
