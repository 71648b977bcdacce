// What the suites' tests share: a small check, and ways to break its subject.
#ifndef LOCKSTEP_TESTS_TEST_CHECKS_H_
#define LOCKSTEP_TESTS_TEST_CHECKS_H_

#include "engine/seams.h"
#include "faults/faults.h"
#include "harness/cases/mismatch.h"
#include "model/random.h"
#include "model/test_models.h"
#include "suites/own/check.h"

namespace lockstep {

inline Model SmallModel() { return {"small", CheckpointOfShape("small")}; }

inline CheckOptions SmallCheck(std::vector<std::string> suites, Context context = {60, false}) {
  CheckOptions options;
  options.suites = std::move(suites);
  options.blocks = {1, 16};
  options.contexts = {context};
  options.budget_minutes = 1e4;
  options.knobs.threads = 1;
  return options;
}

inline SubjectMaker SoundEngine() { return EngineWithFault(""); }

inline SubjectMaker WithPlans(const std::function<void(BlockPlan&)>& change) {
  Seams seams;
  seams.planner = [change](const Config& config, const BlockRequest& request) {
    BlockPlan plan = PlanBlock(config, request);
    change(plan);
    return plan;
  };
  return [seams](const Model& model, const Knobs& knobs) {
    return EngineSubject(model, knobs, seams);
  };
}

// `Broken` is a SubjectWrapper.
template <typename Broken>
SubjectMaker Wrapped() {
  return [](const Model& model, const Knobs& knobs) {
    return std::make_unique<Broken>(EngineSubject(model, knobs));
  };
}

// Takes the engine and the reference through seeded batches with rollbacks, on that shape with a
// draft head. The first batch comes three times, so that a graph of it runs.
inline std::string FirstDifferenceInSlots(const std::string& shape, const Knobs& knobs,
                                          uint64_t seed, int64_t rounds, int64_t longest) {
  constexpr SlotLimits kLimits = {3, 4};
  const Model model{shape, CheckpointOfShape(shape + "+draft")};
  const Config& config = model.config();
  const std::array subjects = {EngineSubject(model, knobs),
                               ReferenceSubject(model, knobs, Numerics::kPublished)};
  for (const auto& subject : subjects) {
    subject->Reserve(kLimits);
    subject->Select(1);
    subject->WriteState(PlantedState(config, 1001, seed));
  }
  for (int64_t round = 0; round < rounds; ++round) {
    Random random(seed, std::to_string(std::max<int64_t>(round, 2)));
    const std::vector<int32_t> tokens =
        Random(seed + round).Tokens(kLimits.slots * longest, config.vocab);
    std::vector<SlotFeed> feeds;
    for (int64_t i = 0, first = random.Below(kLimits.slots); i < kLimits.slots; ++i) {
      const int64_t count = random.Between(1, longest);
      const auto logits = static_cast<Logits>(std::min<int64_t>(random.Below(4), 2));
      const int64_t reject =
          logits == Logits::kAll ? random.Below(std::min(count, kLimits.max_reject + 1)) : 0;
      feeds.push_back({(first + i) % kLimits.slots, std::span(tokens).subspan(i * longest, count),
                       logits, reject});
    }
    const auto got = subjects[0]->FeedBatch(feeds);
    const auto expected = subjects[1]->FeedBatch(feeds);
    for (size_t i = 0; i < feeds.size(); ++i) {
      for (const auto& subject : subjects) subject->Select(feeds[i].slot);
      auto mismatch = LogitMismatch(config, got[i], expected[i], 0);
      if (!mismatch)
        mismatch = StateMismatch(config, subjects[0]->ReadState().value(),
                                 subjects[1]->ReadState().value());
      if (!mismatch && i == 0)
        mismatch = DraftMismatch(config, subjects[0]->MakeDraft(5), subjects[1]->MakeDraft(5), 0);
      if (mismatch)
        return fmt::format("round {}, entry {}: {}", round, i, mismatch->location.Text());
    }
  }
  return "";
}

// What the first failure says, or the verdict if there is none.
inline std::string OutcomeOf(const SubjectMaker& subject, const CheckOptions& options) {
  const CheckReport report = RunCheck(SmallModel(), subject, options);
  for (const CaseResult& c : report.cases) {
    if (c.status == Status::kFail) return c.label.name + ": " + c.detail;
  }
  return std::string(Name(report.verdict()));
}

}  // namespace lockstep

#endif  // LOCKSTEP_TESTS_TEST_CHECKS_H_
