// Takes samples from engines. Whatever an engine does is a result, and not the end.
#ifndef LOCKSTEP_SUITES_BENCH_SAMPLER_H_
#define LOCKSTEP_SUITES_BENCH_SAMPLER_H_

#include <map>
#include <optional>
#include <string>

#include "model/stopwatch.h"
#include "suites/bench/folder.h"
#include "suites/bench/runner.h"

namespace lockstep {

// An engine, with the variables that it gets beside those of this process.
struct Contender {
  std::string command;
  Environment variables{};

  auto operator<=>(const Contender&) const =
      default;  // NOLINT(modernize-use-nullptr): a false alarm.
};

// This program's worker.
Contender OwnWorker(Revision revision, std::string_view fault = "");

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
  void Take(const Contender& contender, BenchRow& row, size_t done, size_t total);
  // For going on after an earlier start, whose texts an engine may remember.
  void SkipTexts(int64_t count) { variants_ += count; }
  bool AnyStarted() const { return !known_.empty(); }
  bool HasTime(int64_t round) const { return options_.HasTime(round, stopwatch_.seconds()); }
  const Digest& fingerprint() const { return track_.owner.fingerprint; }

  EngineFacts FactsOf(const Contender& contender) const;
  // All but the command line.
  void Describe(const Contender& contender, Measurement& measurement) const;

 private:
  struct Known {
    Traits traits;
    EngineFacts facts;
    std::string isa;
    int64_t threads = 0;
  };
  struct Vetting {
    std::optional<CaseResult> failure;
    bool passed = false;
  };

  void Aim(const Contender& contender);
  Runner& Start(const Contender& contender, const Path& primed = {});
  Path PrimedStore(const Contender& contender, const Exercise& exercise, const Traits& traits);
  // Nothing if it fails none. Adds to `against`.
  std::optional<Sample> FailedProbe(const Contender& contender, const Contender& tuned,
                                    std::string& against);
  const Known& Know(const Contender& contender);
  const Vetting& Vet(const Contender& contender, const std::vector<std::string>& suites);
  Sample Try(const Contender& contender, const BenchRow& row);

  const BenchOptions& options_;
  const Environment environment_;
  Stopwatch stopwatch_;
  BenchFolder scratch_;
  AnswerKey key_;
  Track track_;
  std::map<Contender, Known> known_;
  std::map<Contender, Vetting> vetted_;
  std::optional<Runner> runner_;
  Contender running_;
  bool kept_ = false;
  int64_t variants_ = 0;
  Path last_folder_;
  std::set<std::string> notes_;
};

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_BENCH_SAMPLER_H_
