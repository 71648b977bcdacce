// Takes samples from engines. Whatever an engine does is a result, and not the end.
#ifndef LOCKSTEP_BENCH_SAMPLER_H_
#define LOCKSTEP_BENCH_SAMPLER_H_

#include <map>
#include <optional>
#include <string>

#include "base/stopwatch.h"
#include "bench/folder.h"
#include "bench/timed_engine.h"

namespace lockstep {

// An engine, with the variables that it gets beside those of this process.
struct EngineCommand {
  std::string command;
  Environment variables{};

  auto operator<=>(const EngineCommand&) const =
      default;  // NOLINT(modernize-use-nullptr): a false alarm.
};

// This program's worker.
EngineCommand OwnWorker(Revision revision, std::string_view fault = "");

// Only one engine runs at a time, and each sample gets a new process: its peak is then its own, and
// the luck of a process's addresses is part of the noise. One that is slow to start is kept for as
// long as its samples follow each other.
class Sampler {
 public:
  // All three must outlive it.
  Sampler(const Model& model, Launcher& launcher, const BenchOptions& options);
  ~Sampler();

  // Adds the next sample to the row. `done` and `total` are for the progress. Only an EngineMissing
  // is thrown.
  void Take(const EngineCommand& engine_command, BenchRow& row, size_t done, size_t total);
  bool AnyStarted() const { return !known_.empty(); }
  bool HasTime() const { return options_.HasTime(stopwatch_.seconds()); }
  const Digest& fingerprint() const { return context_.owner.fingerprint; }

  EngineFacts FactsOf(const EngineCommand& engine_command) const;
  // All but the command line.
  void Describe(const EngineCommand& engine_command, Measurement& measurement) const;

 private:
  struct Known {
    EngineTraits traits;
    EngineFacts facts;
    std::string isa;
    int64_t threads = 0;
  };

  void Configure(const EngineCommand& engine_command);
  TimedEngine& Start(const EngineCommand& engine_command, const Path& primed = {},
                     const SlotLimits& limits = {});
  Path PrimedStore(const EngineCommand& engine_command, const RunInput& input,
                   const EngineTraits& traits);
  bool IsOwn(const EngineCommand& engine_command) const;
  Sample Run(const EngineCommand& engine_command, const EngineCommand& tuned,
             const RunInput& input);
  const Known& Know(const EngineCommand& engine_command);
  // Nothing if the engine passes them, or else the sample that stands in for its runs.
  const std::optional<Sample>& RunProbes(const EngineCommand& engine_command,
                                         const std::vector<std::string>& suites);
  Sample Try(const EngineCommand& engine_command, const BenchRow& row);

  const BenchOptions& options_;
  const Environment environment_;
  Stopwatch stopwatch_;
  BenchFolder scratch_;
  ExpectedResults expected_;
  BenchContext context_;
  std::map<EngineCommand, Known> known_;
  std::map<EngineCommand, std::optional<Sample>> probed_;
  std::optional<TimedEngine> timed_;
  EngineCommand running_;
  SlotLimits running_limits_;
  bool kept_ = false;
  int64_t next_variant_;
  std::string why_uncheckable_;
  Path last_folder_;
  std::set<std::string> notes_;
};

}  // namespace lockstep

#endif  // LOCKSTEP_BENCH_SAMPLER_H_
