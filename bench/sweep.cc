#include "bench/sweep.h"

#include <algorithm>

#include "base/json.h"
#include "base/system.h"
#include "base/units.h"
#include "bench/bench.h"
#include "bench/journal.h"

namespace lockstep {
namespace {

// All that would make earlier samples another sweep's. More repeats do not.
std::string IdentityOf(const SweepReport& report, const Sampler& sampler,
                       const EngineCommand& engine_command, bool probes) {
  Measurement m;
  sampler.Describe(engine_command, m);
  Json identity = {MappedFile(RunningProgram()).identity(),
                   m.engine.command,
                   m.cpu,
                   m.knobs,
                   m.fingerprint,
                   m.revision,
                   m.seed,
                   m.sizes.tokens,
                   m.sizes.steps,
                   probes};
  for (const Setting& setting : report.settings)
    identity.push_back(AssignmentsText(setting.assignments));
  for (const BenchRow& row : report.settings.front().rows) identity.push_back(row.label.Name());
  return DumpJson(identity);
}

EngineCommand With(EngineCommand engine_command, const Assignments& assignments) {
  for (const auto& [name, value] : assignments) engine_command.variables[name] = value;
  return engine_command;
}

// False if time ran out.
bool TakeRounds(SweepReport& report, Sampler& sampler, Launcher& launcher,
                const EngineCommand& engine_command, int64_t repeats, Journal& journal) {
  const size_t count = report.settings.size();
  for (int64_t round = 0; round < repeats; ++round) {
    for (size_t n = 0; n < count; ++n) {
      const size_t i = IndexInRound(round, n, count);
      Setting& setting = report.settings[i];
      for (size_t r = 0;
           r < setting.rows.size() && std::ranges::all_of(setting.rows, &BenchRow::may_go_on);
           ++r) {
        BenchRow& row = setting.rows[r];
        if (std::ssize(row.samples) > round) continue;
        if (!sampler.HasTime()) return false;
        // The engine may refuse this setting's values, though it has started with others.
        if (r == 0 && row.samples.empty()) launcher.started.erase(engine_command.command);
        try {
          sampler.Take(With(engine_command, setting.assignments), row, round * count + n,
                       repeats * count);
        } catch (const EngineMissing& missing) {
          if (!sampler.AnyStarted() && journal.recovered() == 0 && n + 1 == count) throw;
          Sample& sample = row.samples.emplace_back();
          sample.outcome = Outcome::kUndecided;
          sample.detail =
              fmt::format("with {}, {}", AssignmentsText(setting.assignments), missing.what());
        }
        // The cause of a crash may be gone by the next start, so that tries again.
        const Sample& sample = row.samples.back();
        if (sample.outcome != Outcome::kCrashed && sample.outcome != Outcome::kOutOfMemory &&
            sample.outcome != Outcome::kUndecided)
          journal.Add(i, r, sample);
      }
    }
  }
  return true;
}

}  // namespace

void RunSweep(const Model& model, Launcher& launcher, const EngineCommand& engine_command,
              const std::vector<Assignments>& settings, const BenchOptions& options,
              const std::function<void(SweepReport&)>& finished) {
  SweepReport report;
  for (const Assignments& assignments : settings)
    report.settings.push_back({assignments, options.Rows(model.config())});
  Sampler sampler(model, launcher, options);
  Journal journal(options.out, IdentityOf(report, sampler, engine_command, options.probes),
                  report.settings);
  if (journal.recovered() > 0)
    report.notes.push_back(fmt::format("It went on from {} of an earlier start.",
                                       WithNoun(static_cast<int64_t>(journal.recovered()), "run")));
  const std::string kept =
      fmt::format("The runs so far are in {}, and the same command goes on from them.",
                  journal.path().lexically_normal().string());
  bool whole = false;
  try {
    whole = TakeRounds(report, sampler, launcher, engine_command, options.repeats, journal);
  } catch (const Interrupted&) {
    fmt::print(stderr, "\n{}\n", kept);
    throw;
  } catch (const InputError&) {
    if (is_empty(journal.path())) remove(journal.path());
    throw;
  }

  report.on_device = std::ranges::any_of(report.settings, [](const Setting& s) {
    return s.right() && s.Most(&Sample::device_peak_bytes) > 0;
  });
  if (!whole) {
    report.notes.push_back(kept);
    report.missing.emplace_back(kDeadlinePassed);
  }
  const auto right = std::ranges::find(report.settings, true, &Setting::right);
  sampler.Describe(
      With(engine_command,
           (right == report.settings.end() ? report.settings.front() : *right).assignments),
      report);
  for (const auto& [name, value] : settings.front()) {
    report.knobs[name] = "swept";
    if (name == "DSV41_ISA") report.isa.clear();
    if (name == "DSV41_THREADS") report.threads = 0;
  }
  finished(report);
  if (whole) remove(journal.path());
}

}  // namespace lockstep
