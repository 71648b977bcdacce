#include "suites/outside/cases.h"

#include <fmt/format.h>

#include <algorithm>

#include "base/units.h"
#include "harness/cases/case_builder.h"
#include "model/maths.h"
#include "model/random.h"
#include "suites/outside/slot_cases.h"
#include "suites/outside/stateless_cases.h"

namespace lockstep {
namespace {

constexpr int64_t kFarBlock = 2048;

// As one block or, if the engine takes none, only a little way.
CaseBuilder& GoOnTo(const CaseOptions& options, CaseBuilder& builder, int64_t end) {
  const int64_t count = end - builder.offset();
  return options.can.contains("blocks") ? builder.Block(count)
                                        : builder.Steps(std::min<int64_t>(count, 30));
}

// Writes the cases of one probe.
class ProbeSchedules {
 public:
  ProbeSchedules(const CaseOptions& options, const ProbeText& text)
      : options_(options), text_(text), random_(options.seed, text.name) {}

  std::vector<Case> Cases() && {
    switch (text_.schedules) {
      case Schedules::kFormula:
        Formula();
        break;
      case Schedules::kState:
        State();
        break;
      case Schedules::kFewFeeds:
      case Schedules::kFewFeedsAndRestore:
        FewFeeds();
        break;
      case Schedules::kPrompts:
      case Schedules::kPromptsAndRestart:
        Prompts();
        break;
      case Schedules::kRestart:
        Restore(true);
        break;
      case Schedules::kLongBlock:
        LongBlock();
        break;
      case Schedules::kPrefills:
        Prefills();
        break;
      case Schedules::kRings:
        Rings();
        break;
      case Schedules::kFar:
        Far();
        break;
      default:
        break;
    }
    return std::move(cases_);
  }

 private:
  using Kind = Step::Kind;

  CaseBuilder New(std::string schedule, std::string name,
                  std::initializer_list<const char*> needs = {}) const {
    return NewCase(options_, std::move(schedule), std::move(name), needs);
  }
  // Steps are all that such an engine shows, so it gets more of them.
  bool only_last_logits() const { return !options_.can.contains("all_logits"); }
  int64_t odd_position() const { return (text_.focus + 40) | 1; }

  // A probe that fits a gain gets a longer prefill.
  void Formula() {
    const int64_t end = std::max<int64_t>(text_.focus + text_.steps, 131);
    New("whole", "one feed")
        .Begin()
        .Block(only_last_logits()  ? text_.focus
               : text_.steps >= 48 ? kGainPrefill
                                   : end)
        .AddTo(cases_);
    New("steps", "single steps")
        .Prefill(text_.focus)
        .Steps(std::max<int64_t>(text_.steps, only_last_logits() ? 32 : 0))
        .AddTo(cases_);
    CaseBuilder cuts = New("odd cuts", "small blocks", {"blocks"});
    cuts.Begin();
    for (const int64_t size : {33, 2, 5, 16, 11}) cuts.Block(size);
    cuts.Block(end - cuts.offset()).AddTo(cases_);
    if (options_.blocks_named) GivenBlocks();
  }

  void State() {
    const int64_t end = std::min(text_.length, text_.focus + 400);
    New("whole", "one feed")
        .Begin()
        .Block(text_.length - (only_last_logits() ? 8 : 0))
        .AddTo(cases_);
    New("steps", "single steps, after other traffic")
        .Dirty(odd_position(), Logits::kLast)
        .Begin()
        .Steps(6)
        .Prefill(text_.focus - 1)
        .Steps(only_last_logits() ? 150 : 64)
        .AddTo(cases_);
    OddCuts(end);
    CaseBuilder last = New("last", "prefills with only the last logits");
    last.Prefill(end - 7)
        .Steps(3)
        .Begin()
        .Feed(odd_position(), Logits::kNone)
        .Steps(4)
        .AddTo(cases_);
    Restore(false);
    GivenBlocks();
  }

  void OddCuts(int64_t end) {
    CaseBuilder builder = New("odd cuts", "blocks of awkward sizes", {"blocks"});
    builder.Begin().Block(3).Block(4);
    const int64_t before = text_.focus - 1;
    while (builder.offset() < end) {
      const bool near = builder.offset() >= before && builder.offset() < text_.focus + 70;
      const int64_t size =
          near ? random_.Between(2, 9) : std::array{2, 15, 127, 127, 129, 255}[random_.Below(6)];
      builder.Block(std::min(size, (builder.offset() < before ? before : end) - builder.offset()));
    }
    builder.AddTo(cases_);
  }

  void Restore(bool restart) { Restore(restart, odd_position(), 4); }
  void Restore(bool restart, int64_t position, int64_t steps) {
    CaseBuilder builder = New(
        restart ? "restart" : "restore",
        restart ? "a restore into a new process" : "a restore over another text", {"snapshots"});
    builder.Prefill(position).Do(Kind::kSave);
    restart ? builder.Do(Kind::kReopen) : builder.Dirty(position + 2, Logits::kLast);
    GoOnTo(options_, builder.Do(Kind::kRestore).Steps(steps),
           std::min(text_.length, position + 150))
        .AddTo(cases_);
  }

  // From an odd start, and with a block across the focus.
  void GivenBlocks(int64_t focus) {
    for (const int64_t size : options_.blocks) {
      if (size + 2 > text_.length && options_.blocks_named) {
        New(std::to_string(size), fmt::format("blocks of {}", size)).AddTo(cases_);
        cases_.back().left_out =
            "the block is longer than this probe's text; that of the suite window holds any block";
      }
      if (size == 1 || size + 2 > text_.length) continue;
      const int64_t prefix =
          std::max<int64_t>(std::min(focus - size / 2, text_.length - size - 1), 0) | 1;
      New(std::to_string(size), fmt::format("blocks of {} from {}", size, WithCommas(prefix)),
          {"blocks"})
          .Prefill(prefix)
          .BlocksTo(std::min(text_.length, prefix + std::max<int64_t>(2 * size, 64)), size)
          .AddTo(cases_);
    }
  }
  void GivenBlocks() { GivenBlocks(text_.focus); }

  void FewFeeds() {
    constexpr int64_t kMostRows = 192;  // Of logits in one reply.
    CaseBuilder whole = New("whole", "long feeds");
    whole.Begin().BlocksTo(text_.length,
                           options_.can.contains("blocks") ? kMostRows : text_.length);
    whole.AddTo(cases_);
    constexpr int64_t kMostSteps = 80;
    const int64_t first = only_last_logits() && text_.length <= kMostSteps ? 0 : text_.focus;
    New("steps", "single steps")
        .Prefill(first)
        .Steps(only_last_logits() ? std::min(text_.length - first, kMostSteps) : text_.steps)
        .AddTo(cases_);
    if (text_.schedules == Schedules::kFewFeedsAndRestore) Restore(false, text_.focus, 0);
  }

  void Prompts() {
    const bool restart = text_.schedules == Schedules::kPromptsAndRestart;
    CaseBuilder builder = New(
        "prompt",
        std::string("prompts that grow, repeat and branch") + (restart ? ", with a restart" : ""),
        {"prompt"});
    const auto prompt = [&](int64_t count, int64_t kept) {
      builder.Add({Kind::kPrompt, count, Logits::kLast, kept});
    };
    const int64_t grown = text_.length - 8;
    for (const int64_t count : {text_.length * 2 / 3, grown, grown}) prompt(count, count);
    // Wherever its anchors lie, one of these branches soon after one.
    for (int64_t kept = grown - 21; kept > text_.length / 2; kept -= 58) prompt(kept + 3, kept);
    if (restart) builder.Do(Kind::kReopen);
    prompt(grown + 3, grown + 3);
    builder.AddTo(cases_);
  }

  void LongBlock() {
    const int64_t prefix = options_.can.contains("blocks") ? 9 : 0;
    const int64_t size = text_.focus - 20;
    New("long block", fmt::format("{} tokens in one feed", WithCommas(size)))
        .Prefill(prefix)
        .Block(size)
        .Steps(only_last_logits() ? 64 : 24)
        .AddTo(cases_);
    if (options_.blocks_named) GivenBlocks(0);
  }

  void Prefills() {
    New("last", "a prefill with only the last logits").Prefill(text_.focus).Steps(4).AddTo(cases_);
    New("chunks", "a prefill in two chunks", {"blocks"})
        .Begin()
        .Feed(text_.focus / 2 + 1, Logits::kNone)
        .Feed(text_.focus - text_.focus / 2 - 1, Logits::kLast)
        .Steps(4)
        .AddTo(cases_);
  }

  // The saves lie less than a window apart, so whatever the size of a ring, some saved window lies
  // across its end. A block of the position less a window then all but fills that ring. A restore
  // may move the window to the start of the ring, so each save follows a reset.
  void Rings() {
    constexpr int64_t kWindowRows = 128;
    constexpr int64_t kSpacing = 113;
    constexpr int64_t kManyBlocksUpTo = 1400;
    CaseBuilder builder =
        New("rings", "saves at many positions, each followed by blocks of many lengths",
            {"snapshots", "blocks"});
    for (int64_t position = kWindowRows + 3; 2 * position <= text_.length; position += kSpacing) {
      builder.Prefill(position - kSpacing).Feed(kSpacing, Logits::kLast).Do(Kind::kSave);
      std::vector<int64_t> sizes = {position - kWindowRows, random_.Between(1, 9)};
      if (position < kManyBlocksUpTo)
        sizes.insert(sizes.end(),
                     {random_.Between(10, kWindowRows), random_.Between(kWindowRows, position)});
      for (const int64_t size : sizes) builder.Do(Kind::kRestore).Block(size);
    }
    builder.AddTo(cases_);
  }

  // Caches grow at powers of two. Decode steps cross most of them. Blocks cross the last, and in a
  // new process the first capacity, each time with the first step after growth behind them.
  void Far() {
    constexpr int64_t kLead = 150;
    const int64_t focus = text_.focus;
    CaseBuilder builder =
        New("far", fmt::format("on to {}, and across it in steps and blocks", WithCommas(focus)));
    if (!options_.can.contains("blocks")) return builder.Prefill(focus - 6).Steps(70).AddTo(cases_);
    const int64_t capacity = std::min(focus, kPortCapacity);
    const bool restarts = options_.can.contains("snapshots");
    bool saved = false;
    builder.Begin();
    for (int64_t power = 1024, stop = 0; stop < focus; power *= 2) {
      // The steps across a power of two must end well before the focus.
      stop = power + 2 * kLead > focus ? focus : power;
      builder.BlocksTo((stop - kLead) | 1, kFarBlock);
      if (restarts && stop >= capacity && !std::exchange(saved, true)) builder.Do(Kind::kSave);
      if (stop == focus && power > capacity) {
        builder.Block(stop + 41 - builder.offset());
      } else {
        builder.Feed(stop - 6 - builder.offset(), Logits::kLast);
      }
      builder.Steps(20);
    }
    builder.Block(text_.length - builder.offset());
    std::set<int64_t> sizes;
    sizes.insert(std::ranges::max(options_.blocks));
    for (const int64_t size : options_.blocks) {
      if (size > 1 && sizes.size() < 2) sizes.insert(size);
    }
    for (const int64_t size : restarts ? sizes : std::set<int64_t>()) {
      const int64_t block = std::clamp<int64_t>(size, 7, 512);
      builder.Do(Kind::kReopen).Do(Kind::kRestore);
      builder.Blocks(block,
                     std::min(RoundUp(kLead + 2, block), text_.length - 8 - builder.offset()));
      builder.Steps(4);
    }
    builder.AddTo(cases_);
  }

  const CaseOptions& options_;
  const ProbeText& text_;
  Random random_;
  std::vector<Case> cases_;
};

}  // namespace

CaseBuilder NewCase(const CaseOptions& options, std::string schedule, std::string name,
                    const std::vector<const char*>& needs) {
  Case c;
  c.label = {"", std::move(name), std::move(schedule), 0};
  if (c.label.block == "steps" && options.kind() == EngineKind::kServer)
    c.label = {"", "prompts that grow by one token", "growing", 0};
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

std::vector<Case> ProbeCases(const CaseOptions& options, const ProbeText& text) {
  if (const std::optional<std::vector<Case>> cases = SlotCases(options, text)) return *cases;
  if (const std::optional<std::vector<Case>> cases = StatelessCases(options, text)) return *cases;
  return ProbeSchedules(options, text).Cases();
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
  if (options.kind() == EngineKind::kCacheless) return cases;
  const int64_t steps = std::min<int64_t>(length - 1, 64);
  NewCase(options, "steps", "single steps").Prefill(length - steps).Steps(steps).AddTo(cases);
  return cases;
}

std::string MissingCapability(const Case& c, const std::set<std::string>& can) {
  StepCursor cursor;
  for (const Step& step : c.steps) {
    const bool block = step.Feeds() && step.count > 1;
    const bool batched = step.Feeds() && c.BatchAt(&step - c.steps.data()).size() > 1;
    for (const auto& [word, needed] : {std::pair{"blocks", block && cursor.At(step).offset > 0},
                                       {"all_logits", block && step.logits == Logits::kAll},
                                       {"snapshots", step.kind == Step::Kind::kSave},
                                       {"prompt", step.kind == Step::Kind::kPrompt},
                                       {"stateless", step.kind == Step::Kind::kGenerate},
                                       {"generate", step.kind == Step::Kind::kGenerate},
                                       {"slots", step.slot > 0 || step.kind == Step::Kind::kSwitch},
                                       {"ragged", batched && block},
                                       {"rollback", step.reject > 0},
                                       {"drafts", step.kind == Step::Kind::kDraft}}) {
      if (needed && !can.contains(word)) return word;
    }
    cursor.Take(step);
  }
  return "";
}

}  // namespace lockstep
