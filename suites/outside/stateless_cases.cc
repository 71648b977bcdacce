#include "suites/outside/stateless_cases.h"

#include "base/units.h"
#include "suites/probes/server_probes.h"

namespace lockstep {
namespace {

constexpr int64_t kConcurrentRequests = 18;

// Steps and blocks would only repeat the prefill, so a text is given whole.
std::optional<std::vector<Case>> CachelessCases(const CaseOptions& options, const ProbeText& text) {
  int64_t length = text.length;
  switch (text.schedules) {
    case Schedules::kPrompts:
    case Schedules::kPromptsAndRestart:
    case Schedules::kRestart:
    case Schedules::kRings:
    case Schedules::kInsideChunks:
    case Schedules::kReplies:
    case Schedules::kConcurrentReplies:
      return std::nullopt;
    case Schedules::kFormula:
      length = std::max<int64_t>(text.focus + text.steps, kGainPrefill);
      break;
    case Schedules::kPrefills:
      length = text.focus + 4;
      break;
    default:
      break;
  }
  std::vector<Case> cases;
  NewCase(options, "whole", "one feed").Begin().Block(length).AddTo(cases);
  if (text.schedules == Schedules::kState)
    NewCase(options, "odd length", "a feed that ends within a pair")
        .Begin()
        .Block((text.focus + 40) | 1)
        .AddTo(cases);
  return cases;
}

// A server's chunks are powers of two, unless the user names others.
std::vector<Case> InsideChunks(const CaseOptions& options, const ProbeText& text) {
  std::vector<Case> cases;
  CaseBuilder cold = NewCase(options, "chunks", "cold prompts that end soon after a chunk begins");
  std::set<int64_t> starts = {130, 150};
  for (int64_t power = 128; power <= text.focus; power *= 2) starts.insert(power);
  for (const int64_t size : options.blocks) {
    if (size >= 64 && size <= text.focus) starts.insert(size);
  }
  for (const int64_t start : starts) {
    cold.Prefill(start + kPointerDistance + 1);
    if (start <= 2048) cold.Prefill(start + kPointerDistance + 2);
  }
  cold.AddTo(cases);
  CaseBuilder cuts = NewCase(options, "odd cuts", "prompts that grow by awkward sizes");
  for (const int64_t start : {64, 131, 140, 255, 256, 513}) {
    for (const int64_t queries_before : {0, 1, 2})
      cuts.Prefill(start).Block(kPointerDistance + 1 + queries_before);
  }
  cuts.AddTo(cases);
  return cases;
}

std::vector<Case> Replies(const CaseOptions& options, const ProbeText& text) {
  std::vector<Case> cases;
  const std::vector<Range> stretches = ReplyStretches(text.focus);
  const auto generate = [](CaseBuilder& builder, Range stretch, int64_t prompted) -> CaseBuilder& {
    return builder.Add({Step::Kind::kGenerate, stretch.first + stretch.count, Logits::kAll,
                        stretch.first + prompted});
  };
  // The prompt after a reply may reuse rows that decode steps wrote.
  CaseBuilder near =
      NewCase(options, "generate", "replies across the end of the window", {"generate", "prompt"});
  generate(near, stretches.front(), 7).Prompt(stretches.front().count + 5);
  generate(near, stretches.front(), 140).AddTo(cases);
  CaseBuilder far =
      NewCase(options, "far",
              fmt::format("replies across each power of two up to {}", WithCommas(text.focus)),
              {"generate"});
  for (size_t i = 1; i < stretches.size(); ++i)
    generate(far, stretches[i], 1 + static_cast<int64_t>(i % 2));
  far.AddTo(cases);
  return cases;
}

// Both texts, with prompts and replies of many lengths. They start as others end.
std::vector<Case> ConcurrentReplies(const CaseOptions& options, const ProbeText& text) {
  const std::vector<Range> stretches = ReplyStretches(text.focus);
  CaseBuilder builder = NewCase(options, "concurrent",
                                "requests that start and end at different times", {"generate"});
  Random random(options.seed, "concurrent replies");
  builder.Batch([&] {
    for (int64_t i = 0; i < kConcurrentRequests; ++i) {
      // Every third is past top-k, or near it.
      const bool far = i % 3 == 2;
      const Range stretch = far ? stretches[1 + i / 3 % (stretches.size() - 1)] : stretches.front();
      const int64_t prompted = random.Between(1, far ? 8 : stretch.count - 40);
      const int64_t end = std::min(stretch.count, prompted + random.Between(12, 70));
      builder.In(0, i % 2).Add(
          {Step::Kind::kGenerate, stretch.first + end, Logits::kAll, stretch.first + prompted});
    }
  });
  return {builder.draft()};
}

// Each prompt may be computed anew, so there are few. The replies have the far decode steps.
std::vector<Case> FarPrompts(const CaseOptions& options, const ProbeText& text) {
  std::vector<Case> cases;
  CaseBuilder builder =
      NewCase(options, "far", fmt::format("prompts that grow across {}", WithCommas(text.focus)));
  builder.Prefill(text.focus - 3).Steps(5);
  for (const int64_t size : {11, 7, 22}) builder.Block(size);
  builder.Block(text.length - 1 - builder.offset()).AddTo(cases);
  return cases;
}

}  // namespace

std::optional<std::vector<Case>> StatelessCases(const CaseOptions& options, const ProbeText& text) {
  if (options.kind() == EngineKind::kSequence) return std::nullopt;
  if (options.kind() == EngineKind::kCacheless) return CachelessCases(options, text);
  if (text.schedules == Schedules::kInsideChunks) return InsideChunks(options, text);
  if (text.schedules == Schedules::kReplies) return Replies(options, text);
  if (text.schedules == Schedules::kConcurrentReplies) return ConcurrentReplies(options, text);
  if (text.schedules == Schedules::kFar) return FarPrompts(options, text);
  return std::nullopt;
}

}  // namespace lockstep
