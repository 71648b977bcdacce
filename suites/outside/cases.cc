#include "suites/outside/cases.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/units.h"
#include "harness/cases/case_builder.h"
#include "model/random.h"

namespace lockstep {
namespace {

constexpr int64_t kFarBlock = 2048;

CaseBuilder NewCase(const CaseOptions& options, std::string schedule, std::string name,
                    std::initializer_list<const char*> needs = {}) {
  Case c;
  c.label = {"", std::move(name), std::move(schedule), 0};
  c.stream.seed = options.seed;
  for (const char* const word : needs) {
    if (!options.can.contains(word))
      c.left_out =
          word == std::string_view("invariant")
              ? "the engine does not promise 'invariant', so the probes alone check its restores"
              : fmt::format("the engine does not offer '{}'", word);
  }
  return {std::move(c), kMaxContext,
          options.can.contains("all_logits") ? Logits::kAll : Logits::kLast};
}

// As one block or, if the engine takes none, only a little way.
CaseBuilder& GoOnTo(const CaseOptions& options, CaseBuilder& builder, int64_t end) {
  const int64_t count = end - builder.offset();
  return options.can.contains("blocks") ? builder.Block(count)
                                        : builder.Steps(std::min<int64_t>(count, 30));
}

void AddOddCuts(const CaseOptions& options, const Probe& probe, std::vector<Case>& cases) {
  Random random(options.seed, probe.name);
  CaseBuilder builder = NewCase(options, "odd cuts", "blocks of awkward sizes", {"blocks"});
  builder.Begin().Block(3).Block(4);
  while (builder.offset() < probe.length) {
    const bool near = builder.offset() >= probe.focus - 1 && builder.offset() < probe.focus + 70;
    const int64_t size =
        near ? random.Between(2, 9) : std::array{2, 15, 127, 127, 129, 255}[random.Below(6)];
    builder.Block(std::min(
        size,
        (builder.offset() < probe.focus - 1 ? probe.focus - 1 : probe.length) - builder.offset()));
  }
  builder.AddTo(cases);
}

}  // namespace

std::vector<Case> ProbeCases(const CaseOptions& options, const Probe& probe, bool restarts) {
  using Kind = Step::Kind;
  std::vector<Case> cases;
  const int64_t length = probe.length;
  const int64_t odd = (probe.focus + 40) | 1;
  NewCase(options, "whole", "one feed").Begin().Block(length).AddTo(cases);
  // Steps are all that the least engine shows, so it gets more of them.
  const bool sparse = !options.can.contains("all_logits");
  NewCase(options, "steps", "single steps, after other traffic")
      .Dirty(odd, Logits::kLast)
      .Begin()
      .Steps(6)
      .Prefill(probe.focus - 1)
      .Steps(sparse ? 150 : 64)
      .AddTo(cases);
  AddOddCuts(options, probe, cases);

  CaseBuilder last = NewCase(options, "last", "prefills with only the last logits");
  for (const int64_t count : {length - 3, length - 80}) last.Prefill(count).Steps(3);
  last.Begin().Feed(odd, Logits::kNone).Steps(4).AddTo(cases);

  for (const bool restart : {false, true}) {
    if (restart && !restarts) continue;
    CaseBuilder builder = NewCase(
        options, restart ? "restart" : "restore",
        restart ? "a restore into a new process" : "a restore over another text", {"snapshots"});
    builder.Prefill(odd).Do(Kind::kSave);
    restart ? builder.Do(Kind::kReopen) : builder.Dirty(odd + 2, Logits::kLast);
    GoOnTo(options, builder.Do(Kind::kRestore).Steps(4), odd + 150).AddTo(cases);
  }
  for (const int64_t size : options.blocks) {
    if (options.blocks_named && size + 2 > length) {
      NewCase(options, std::to_string(size), fmt::format("blocks of {}", size)).AddTo(cases);
      cases.back().left_out =
          "the block is longer than this probe's text; that of the suite window holds any block";
    }
    if (size == 1 || size + 2 > length) continue;
    // From an odd start, and with a block across the focus.
    const int64_t prefix =
        std::max<int64_t>(std::min(probe.focus - size / 2, length - size - 1), 0) | 1;
    NewCase(options, std::to_string(size),
            fmt::format("blocks of {} from {}", size, WithCommas(prefix)), {"blocks"})
        .Prefill(prefix)
        .BlocksTo(std::min(length, prefix + std::max<int64_t>(3 * size, 64)), size)
        .AddTo(cases);
  }
  if (restarts) std::ranges::copy(PromptCases(options, length), std::back_inserter(cases));
  return cases;
}

std::vector<Case> PromptCases(const CaseOptions& options, int64_t length) {
  CaseBuilder builder = NewCase(options, "prompt",
                                "prompts that grow, repeat and branch, with a restart", {"prompt"});
  const auto prompt = [&](int64_t count, int64_t kept) {
    builder.Add({Step::Kind::kPrompt, count, Logits::kLast, kept});
  };
  const int64_t grown = length - 8;
  for (const int64_t count : {length * 2 / 3, grown, grown}) prompt(count, count);
  // Wherever its anchors lie, one of these parts soon after one.
  for (int64_t kept = grown - 21; kept > length / 2; kept -= 58) prompt(kept + 3, kept);
  builder.Do(Step::Kind::kReopen);
  prompt(grown + 3, grown + 3);
  std::vector<Case> cases;
  builder.AddTo(cases);
  return cases;
}

std::vector<Case> FarCases(const CaseOptions& options, const Probe& probe, bool restarts) {
  using Kind = Step::Kind;
  CaseBuilder builder =
      NewCase(options, "far",
              fmt::format("on to {}, and across it in steps and blocks", WithCommas(probe.focus)));
  const bool blocks = options.can.contains("blocks");
  const bool replays = restarts && blocks && options.can.contains("snapshots");
  builder.Begin();
  if (blocks) builder.BlocksTo(std::max<int64_t>(probe.focus - 300, 0) | 1, kFarBlock);
  if (replays) builder.Do(Kind::kSave);
  GoOnTo(options, builder.Feed(probe.focus - 6 - builder.offset(), Logits::kLast).Steps(20),
         probe.length);
  // A new process each time, whose caches have not grown yet.
  for (const int64_t size : options.blocks) {
    if (!replays || size == 1) continue;
    builder.Do(Kind::kReopen)
        .Do(Kind::kRestore)
        .BlocksTo(std::min(probe.length, probe.focus + std::max<int64_t>(size, 100)),
                  std::max<int64_t>(size, 7));
  }
  std::vector<Case> cases;
  builder.AddTo(cases);
  return cases;
}

std::vector<Case> ExactCases(const CaseOptions& options, int64_t length) {
  using Kind = Step::Kind;
  std::vector<Case> cases;
  const int64_t odd = length * 2 / 3 | 1;
  const auto rest = [&](CaseBuilder& builder) -> CaseBuilder& {
    return GoOnTo(options, builder.Steps(3), length);
  };
  const auto all = [&](CaseBuilder& builder) -> CaseBuilder& {
    return rest(builder.Begin().Block(odd));
  };

  // Both runs follow the same traffic, so a reset that leaves something does not matter here.
  CaseBuilder repeat = NewCase(options, "repeat", "a repeat");
  all(all(repeat.Dirty(odd, Logits::kLast)).Dirty(odd, Logits::kLast)).AddTo(cases);
  CaseBuilder reset = NewCase(options, "reset", "a reset after other traffic");
  all(all(reset.Dirty(8, Logits::kLast)).Dirty(odd + 2, Logits::kLast)).AddTo(cases);
  // A restore may lay rows out in another order, and so change the last bit of a sum.
  for (const bool restart : {false, true}) {
    CaseBuilder builder =
        NewCase(options, restart ? "restart" : "restore",
                restart ? "a restore into a new process" : "a restore over another text",
                {"invariant", "snapshots"});
    rest(builder.Prefill(odd).Do(Kind::kSave));
    rest((restart ? builder.Do(Kind::kReopen) : builder.Dirty(odd + 2, Logits::kLast))
             .Do(Kind::kRestore))
        .AddTo(cases);
  }
  CaseBuilder causal =
      NewCase(options, "causal", "changed later tokens in a block", {"all_logits"});
  const int64_t prefix = options.can.contains("blocks") ? length / 2 | 1 : 0;
  for (const int64_t kept :
       {length - prefix, int64_t{1}, int64_t{2}, length / 4 | 1, length - prefix - 1}) {
    prefix > 0 ? causal.Prefill(prefix) : causal.Begin();
    causal.Add({Kind::kStray, length - prefix, Logits::kAll, kept});
  }
  causal.AddTo(cases);
  if (!options.can.contains("invariant")) return cases;
  CaseBuilder splits =
      NewCase(options, "invariant", "the promise of the same bits however tokens are split");
  splits.Begin().Block(length).Prefill(length - 40).Steps(40);
  if (options.can.contains("blocks")) splits.Begin().Block(1).Block(2).BlocksTo(length, 127);
  splits.AddTo(cases);
  return cases;
}

std::vector<Case> NoiseCases(const CaseOptions& options, int64_t length) {
  std::vector<Case> cases;
  CaseBuilder whole = NewCase(options, "whole", "one feed", {"all_logits"});
  whole.Begin().Block(length).AddTo(cases);
  const int64_t steps = std::min<int64_t>(length - 1, 64);
  NewCase(options, "steps", "single steps").Prefill(length - steps).Steps(steps).AddTo(cases);
  return cases;
}

}  // namespace lockstep
