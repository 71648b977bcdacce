#include "suites/outside/cases.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/units.h"
#include "model/random.h"

namespace lockstep {
namespace {

constexpr int64_t kFarBlock = 2048;
constexpr int64_t kLongestUsualBlock = 512;  // Nearly every probe's text holds one.

class Script {
 public:
  using Kind = Step::Kind;

  Script(const Audience& audience, std::string schedule, std::string name,
         std::initializer_list<const char*> needs = {})
      : audience_(audience) {
    case_.label = {"", std::move(name), std::move(schedule), 0};
    case_.stream.seed = audience.settings.seed;
    for (const char* const word : needs) {
      if (!audience.can.contains(word))
        case_.lacking = fmt::format("the engine does not offer '{}'", word);
    }
  }

  int64_t at() const { return cursor_.offset(); }
  bool Can(const char* word) const { return audience_.can.contains(word); }

  Script& Do(Kind kind) { return Add({kind}); }
  // Other tokens, so that whatever the engine keeps by mistake is wrong.
  Script& Dirty(int64_t count) {
    return Do(Kind::kBeginOther).Add({Kind::kStray, count, Logits::kLast});
  }
  Script& Prefill(int64_t count) {
    return Do(Kind::kBegin).Add({Kind::kFeed, count, Logits::kLast});
  }

  // With all the logits that the engine offers.
  Script& Block(int64_t count) {
    return count <= 0 ? *this
                      : Add({Kind::kFeed, count, Can("all_logits") ? Logits::kAll : Logits::kLast,
                             0, true});
  }
  Script& BlocksTo(int64_t end, int64_t size) {
    while (at() < end) Block(std::min(size, end - at()));
    return *this;
  }
  Script& Steps(int64_t count) { return BlocksTo(at() + count, 1); }
  // As one block or, if there are none, only a little way.
  Script& OnTo(int64_t end) {
    return Can("blocks") ? Block(end - at()) : Steps(std::min<int64_t>(end - at(), 30));
  }

  Script& Add(const Step& step) {
    case_.steps.push_back(step);
    cursor_.Take(step);

    return *this;
  }

  void AddTo(std::vector<Case>& cases) const { cases.push_back(case_); }

 private:
  const Audience& audience_;
  Case case_;
  StepCursor cursor_;
};

void AddOddCuts(const Audience& audience, const Probe& probe, std::vector<Case>& cases) {
  Random random(audience.settings.seed, probe.name);
  Script script(audience, "odd cuts", "blocks of awkward sizes", {"blocks"});
  script.Do(Step::Kind::kBegin).Block(3).Block(4);
  while (script.at() < probe.length) {
    const bool near = script.at() >= probe.focus - 1 && script.at() < probe.focus + 70;
    const int64_t size =
        near ? random.Between(2, 9) : std::array{2, 15, 127, 127, 129, 255}[random.Below(6)];
    script.Block(std::min(
        size, (script.at() < probe.focus - 1 ? probe.focus - 1 : probe.length) - script.at()));
  }
  script.AddTo(cases);
}

}  // namespace

std::vector<Case> ProbeCases(const Audience& audience, const Probe& probe, bool restarts) {
  using Kind = Step::Kind;
  std::vector<Case> cases;
  const int64_t length = probe.length;
  const int64_t odd = (probe.focus + 40) | 1;
  Script(audience, "whole", "one feed").Do(Kind::kBegin).Block(length).AddTo(cases);
  // Steps are all that the least engine shows, so it gets more of them.
  const bool sparse = !audience.can.contains("all_logits");
  Script(audience, "steps", "single steps, after other traffic")
      .Dirty(odd)
      .Do(Kind::kBegin)
      .Steps(6)
      .Prefill(probe.focus - 1)
      .Steps(sparse ? 150 : 64)
      .AddTo(cases);
  AddOddCuts(audience, probe, cases);

  Script last(audience, "last", "prefills with only the last logits");
  for (const int64_t count : {length - 3, length - 80}) last.Prefill(count).Steps(3);
  last.Do(Kind::kBegin).Add({Kind::kFeed, odd, Logits::kNone}).Steps(4).AddTo(cases);

  for (const bool restart : {false, true}) {
    if (restart && !restarts) continue;
    Script script(audience, restart ? "restart" : "restore",
                  restart ? "a restore into a new process" : "a restore over another text",
                  {"snapshots"});
    script.Prefill(odd).Do(Kind::kSave);
    restart ? script.Do(Kind::kReopen) : script.Dirty(odd + 2);
    script.Do(Kind::kRestore).Steps(4).OnTo(odd + 150).AddTo(cases);
  }
  for (const int64_t size : audience.settings.blocks) {
    if (size > kLongestUsualBlock && size + 2 > length) {
      Script(audience, std::to_string(size), fmt::format("blocks of {}", size)).AddTo(cases);
      cases.back().lacking = "the block is longer than the probe's text";
    }
    if (size == 1 || size + 2 > length) continue;
    // From an odd start, and with a block across the focus.
    const int64_t prefix =
        std::max<int64_t>(std::min(probe.focus - size / 2, length - size - 1), 0) | 1;
    Script(audience, std::to_string(size),
           fmt::format("blocks of {} from {}", size, WithCommas(prefix)), {"blocks"})
        .Prefill(prefix)
        .BlocksTo(std::min(length, prefix + std::max<int64_t>(3 * size, 64)), size)
        .AddTo(cases);
  }
  if (restarts) std::ranges::copy(PromptCases(audience, length), std::back_inserter(cases));
  return cases;
}

std::vector<Case> PromptCases(const Audience& audience, int64_t length) {
  Script script(audience, "prompt", "prompts that grow, repeat and branch, with a restart",
                {"prompt"});
  const auto prompt = [&](int64_t count, int64_t kept) {
    script.Add({Step::Kind::kPrompt, count, Logits::kLast, kept});
  };
  const int64_t grown = length - 8;
  for (const int64_t count : {length * 2 / 3, grown, grown}) prompt(count, count);
  // Wherever its anchors lie, one of these parts soon after one.
  for (int64_t kept = grown - 21; kept > length / 2; kept -= 58) prompt(kept + 3, kept);
  script.Do(Step::Kind::kReopen);
  prompt(grown + 3, grown + 3);
  std::vector<Case> cases;
  script.AddTo(cases);
  return cases;
}

std::vector<Case> FarCases(const Audience& audience, const Probe& probe, bool restarts) {
  using Kind = Step::Kind;
  Script script(
      audience, "far",
      fmt::format("on to {}, and across it in steps and blocks", WithCommas(probe.focus)));
  const bool blocks = script.Can("blocks");
  const bool replays = restarts && blocks && script.Can("snapshots");
  script.Do(Kind::kBegin);
  if (blocks) script.BlocksTo(std::max<int64_t>(probe.focus - 300, 0) | 1, kFarBlock);
  if (replays) script.Do(Kind::kSave);
  script.Add({Kind::kFeed, probe.focus - 6 - script.at(), Logits::kLast})
      .Steps(20)
      .OnTo(probe.length);
  // A new process each time, whose caches have not grown yet.
  for (const int64_t size : audience.settings.blocks) {
    if (!replays || size == 1) continue;
    script.Do(Kind::kReopen)
        .Do(Kind::kRestore)
        .BlocksTo(std::min(probe.length, probe.focus + std::max<int64_t>(size, 100)),
                  std::max<int64_t>(size, 7));
  }
  std::vector<Case> cases;
  script.AddTo(cases);
  return cases;
}

std::vector<Case> ExactCases(const Audience& audience, int64_t length) {
  using Kind = Step::Kind;
  std::vector<Case> cases;
  const int64_t odd = length * 2 / 3 | 1;
  const auto rest = [&](Script& script) -> Script& { return script.Steps(3).OnTo(length); };
  const auto all = [&](Script& script) -> Script& {
    return rest(script.Do(Kind::kBegin).Block(odd));
  };

  // Both runs follow the same traffic, so a reset that leaves something does not matter here.
  Script repeat(audience, "repeat", "a repeat");
  all(all(repeat.Dirty(odd)).Dirty(odd)).AddTo(cases);
  Script reset(audience, "reset", "a reset after other traffic");
  all(all(reset.Dirty(8)).Dirty(odd + 2)).AddTo(cases);
  for (const bool restart : {false, true}) {
    Script script(audience, restart ? "restart" : "restore",
                  restart ? "a restore into a new process" : "a restore over another text",
                  {"snapshots"});
    rest(script.Prefill(odd).Do(Kind::kSave));
    rest((restart ? script.Do(Kind::kReopen) : script.Dirty(odd + 2)).Do(Kind::kRestore))
        .AddTo(cases);
  }
  Script causal(audience, "causal", "changed later tokens in a block", {"all_logits"});
  const int64_t prefix = causal.Can("blocks") ? length / 2 | 1 : 0;
  for (const int64_t kept :
       {length - prefix, int64_t{1}, int64_t{2}, length / 4 | 1, length - prefix - 1}) {
    prefix > 0 ? causal.Prefill(prefix) : causal.Do(Kind::kBegin);
    causal.Add({Kind::kStray, length - prefix, Logits::kAll, kept});
  }
  causal.AddTo(cases);
  if (!audience.can.contains("invariant")) return cases;
  Script splits(audience, "invariant", "the promise of the same bits however tokens are split");
  splits.Do(Kind::kBegin).Block(length).Prefill(length - 40).Steps(40);
  if (splits.Can("blocks")) splits.Do(Kind::kBegin).Block(1).Block(2).BlocksTo(length, 127);
  splits.AddTo(cases);
  return cases;
}

std::vector<Case> NoiseCases(const Audience& audience, int64_t length) {
  std::vector<Case> cases;
  Script whole(audience, "whole", "one feed", {"all_logits"});
  whole.Do(Step::Kind::kBegin).Block(length).AddTo(cases);
  const int64_t steps = std::min<int64_t>(length - 1, 64);
  Script(audience, "steps", "single steps").Prefill(length - steps).Steps(steps).AddTo(cases);
  return cases;
}

}  // namespace lockstep
