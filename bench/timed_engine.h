// One process of an engine, which is warmed, timed and checked.
#ifndef LOCKSTEP_BENCH_TIMED_ENGINE_H_
#define LOCKSTEP_BENCH_TIMED_ENGINE_H_

#include <optional>
#include <string>

#include "bench/expected_results.h"
#include "engine/snapshot.h"
#include "harness/protocol/remote_subject.h"

namespace lockstep {

// What all processes of one engine, with one environment, have in common.
struct EngineTraits {
  // Its snapshots and its arithmetic are lockstep's. So a state can be planted in it, and read from
  // it.
  bool native = false;
  // Its prefix cache lies in the folder that it is given.
  bool uses_store = false;
  bool slow_to_start = false;
  Path folder{};  // For what it has made of the bases: snapshots and stores.
};

// What all runs share.
struct BenchContext {
  const Model& model;
  SnapshotOwner owner;
  ExpectedResults& expected_results;
  Launcher& launcher;
  Path folder;  // For the store, and for snapshots that last one run.
};

// Whether runs of this row go through `prompt`, with an engine of these abilities.
bool GoesByPrompt(const RowLabel& label, const std::set<std::string>& can);

// What runs of this row ask for when the engine opens.
SlotLimits LimitsOf(const RowLabel& label);

class TimedEngine {
 public:
  // Starts the launcher's command in the launcher's environment. Its store is a copy of `primed`,
  // or empty.
  TimedEngine(const BenchContext& context, const Path& primed, const SlotLimits& limits);

  const RemoteSubject& engine() const { return engine_; }
  // Tries a snapshot and a prompt. Throws an EngineBroke if a snapshot is lockstep's, but not of
  // this model.
  EngineTraits Discover();
  // Shows the engine the base as a prompt, and returns the folder of its store.
  const Path& Prime(const RunInput& input);

  // Why the engine cannot be given this. Empty if it can.
  std::string WhyUnable(const RunInput& input, const EngineTraits& traits) const;
  // Throws what RemoteSubject does.
  Sample Run(const RunInput& input, const EngineTraits& traits);

 private:
  bool Prompts(const RowLabel& label) const;
  int64_t BlockOf(const RunInput& input) const;
  int64_t WarmBlock(const RunInput& input) const;
  void Warm(const RunInput& input);
  Path NativeSnapshot(const std::string& name, const std::function<State()>& make);
  void Dirty(const RunInput& input, const EngineTraits& traits);
  Path BaseSnapshot(const RunInput& input, const EngineTraits& traits);
  void GoToBase(const RunInput& input, const EngineTraits& traits);
  void PlantAnchor(const RunInput& input);
  void CacheBase(const RunInput& input, const EngineTraits& traits);
  // Starts the clock and the gauges, calls `work`, and reads them into `sample`.
  void Time(Sample& sample, const std::function<void()>& work);
  std::vector<float> TimePrompt(const RunInput& input, Sample& sample);
  std::vector<float> TimeFeeds(const RunInput& input, Sample& sample);
  void TimeReply(RunInput input, const EngineTraits& traits, Sample& sample);
  // These three are in timed_batches.cc.
  std::string WhyUnableInSlots(const RowLabel& label) const;
  void TimeBatch(const RunInput& input, const EngineTraits& traits, Sample& sample);
  void TimeSpeculation(const RunInput& input, const EngineTraits& traits, Sample& sample);
  void TimeSnapshot(const RunInput& input, const EngineTraits& traits, Sample& sample);
  void TimeAgent(const RunInput& input, const EngineTraits& traits, Sample& sample);
  void Check(const RunInput& input, const EngineTraits& traits, std::span<const float> logits,
             Sample& sample);

  const BenchContext& context_;
  const Config& config_;
  Path store_;
  bool primed_;
  RemoteSubject engine_;
};

}  // namespace lockstep

#endif  // LOCKSTEP_BENCH_TIMED_ENGINE_H_
