// One process of an engine, which is warmed, timed and checked.
#ifndef LOCKSTEP_SUITES_BENCH_RUNNER_H_
#define LOCKSTEP_SUITES_BENCH_RUNNER_H_

#include <optional>
#include <string>

#include "engine/snapshot.h"
#include "suites/bench/answer_key.h"
#include "suites/outside/remote.h"

namespace lockstep {

// What all processes of one engine, with one environment, have in common.
struct Traits {
  // Its snapshots and its arithmetic are lockstep's. So a state can be planted in it, and read from
  // it.
  bool native = false;
  // Its prefix cache lies in the folder that it is given.
  bool uses_store = false;
  bool slow_to_start = false;
  Path folder{};  // For what it has made of the bases: snapshots and stores.
};

// What all runs share.
struct Track {
  const Model& model;
  SnapshotOwner owner;
  AnswerKey& key;
  Launcher& launcher;
  Path folder;  // For the store, and for snapshots that last one run.
};

// Whether runs of this row go through `prompt`, with an engine of these abilities.
bool GoesByPrompt(const RowLabel& label, const std::set<std::string>& can);

class Runner {
 public:
  // Starts the launcher's command in the launcher's environment. Its store is a copy of `primed`,
  // or empty.
  explicit Runner(const Track& track, const Path& primed = {});

  const RemoteSubject& engine() const { return engine_; }
  // Tries a snapshot and a prompt. Throws an EngineBroke if a snapshot is lockstep's, but not of
  // this model.
  Traits Discover();
  // Shows the engine the base as a prompt, and returns the folder of its store.
  const Path& Prime(const Exercise& exercise);

  // Why the engine cannot be given this. Empty if it can.
  std::string Inability(const Exercise& exercise, const Traits& traits) const;
  // Throws what RemoteSubject does.
  Sample Run(const Exercise& exercise, const Traits& traits);

 private:
  bool Prompts(const RowLabel& label) const;
  int64_t BlockOf(const Exercise& exercise) const;
  int64_t WarmBlock(const Exercise& exercise) const;
  void Warm(const Exercise& exercise);
  Path NativeSnapshot(const std::string& name, const std::function<State()>& make);
  void Dirty(const Exercise& exercise, const Traits& traits);
  Path BaseSnapshot(const Exercise& exercise, const Traits& traits);
  void GoToBase(const Exercise& exercise, const Traits& traits);
  void PlantAnchor(const Exercise& exercise);
  void CacheBase(const Exercise& exercise, const Traits& traits);
  // Starts the clock and the gauges, calls `work`, and reads them into `sample`.
  void Time(Sample& sample, const std::function<void()>& work);
  std::vector<float> TimePrompt(const Exercise& exercise, Sample& sample);
  std::vector<float> TimeFeeds(const Exercise& exercise, Sample& sample);
  void TimeSnapshot(const Exercise& exercise, const Traits& traits, Sample& sample);
  void TimeAgent(const Exercise& exercise, const Traits& traits, Sample& sample);
  void Mark(const Exercise& exercise, const Traits& traits, std::span<const float> logits,
            Sample& sample);

  const Track& track_;
  const Config& config_;
  Path store_;
  bool primed_;
  RemoteSubject engine_;
};

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_BENCH_RUNNER_H_
