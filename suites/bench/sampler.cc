#include "suites/bench/sampler.h"

#include <algorithm>
#include <csignal>

#include "model/fingerprint.h"
#include "model/units.h"
#include "suites/bench/marking.h"
#include "suites/outside/check.h"
#include "suites/provenance.h"
#include "suites/worker.h"

namespace lockstep {
namespace {

constexpr double kSlowStartSeconds = 3;
constexpr int64_t kProbeContext = 1024;
constexpr size_t kMostFoldersKept = 8;

bool TellsOfMemory(std::string text) {
  std::ranges::transform(text, text.begin(), [](unsigned char c) { return std::tolower(c); });
  return std::ranges::any_of(
      std::array{"out of memory", "memoryerror", "bad_alloc", "cannot allocate"},
      [&](const char* words) { return text.find(words) != std::string::npos; });
}

Sample Troubled(Outcome outcome, std::string detail, std::string log_end = "") {
  Sample sample;
  sample.outcome = outcome;
  sample.detail = std::move(detail);
  sample.log_end = std::move(log_end);
  return sample;
}

}  // namespace

Contender OwnWorker(Revision revision, std::string_view fault) {
  // By this name the program is still there after a build has replaced its file.
  return {fmt::format("exec /proc/{}/exe {}", getpid(), WorkerArguments(revision, fault))};
}

Sampler::Sampler(const Model& model, Launcher& launcher, const BenchOptions& options)
    : options_(options),
      environment_(launcher.environment),
      scratch_(model.config(), options),
      key_(model, options,
           [&launcher] {
             if (launcher.signals.Came()) throw Interrupted();
             launcher.waiting();
           }),
      track_{model,
             {Fingerprint(*model.checkpoint, options.knobs.cache_dir), model.revision},
             key_,
             launcher,
             absolute(scratch_.path())} {
  launcher.exchange = track_.folder;
}

Sampler::~Sampler() {
  runner_.reset();
  track_.launcher.waiting = [] {};
  track_.launcher.environment = environment_;
  track_.launcher.exchange = track_.launcher.scratch.path();
}

void Sampler::Aim(const Contender& contender) {
  runner_.reset();
  track_.launcher.command = contender.command;
  track_.launcher.environment = contender.variables;
  track_.launcher.environment.insert(environment_.begin(), environment_.end());
  track_.launcher.log.ForgetEnd();
}

Runner& Sampler::Start(const Contender& contender, const Path& primed) {
  if (runner_ && running_ == contender) return *runner_;
  Aim(contender);
  running_ = contender;
  return runner_.emplace(track_, primed);
}

const Sampler::Known& Sampler::Know(const Contender& contender) {
  if (known_.contains(contender)) return known_[contender];
  const Stopwatch stopwatch;
  Runner& runner = Start(contender);
  const bool slow = stopwatch.seconds() > kSlowStartSeconds;
  Traits traits = runner.Discover();
  traits.slow_to_start = slow;
  traits.folder = track_.folder / std::to_string(known_.size());
  const RemoteSubject& engine = runner.engine();
  const Known& known =
      known_[contender] = {traits,
                           {contender.command, engine.name(), engine.build().commit, engine.can()},
                           engine.build().isa,
                           engine.build().threads};
  if (!slow) runner_.reset();
  return known;
}

// Another process fills it, or the memory of that cold prefill would count as the replay's.
Path Sampler::PrimedStore(const Contender& contender, const Exercise& exercise,
                          const Traits& traits) {
  Path primed = traits.folder / ("store " + exercise.label.Where());
  if (exists(primed)) return primed;
  const Path store = Start(contender).Prime(exercise);
  runner_.reset();
  MakeFolder(traits.folder);
  rename(store, primed);
  return primed;
}

const Sampler::Vetting& Sampler::Vet(const Contender& contender,
                                     const std::vector<std::string>& suites) {
  if (vetted_.contains(contender)) return vetted_[contender];
  Aim(contender);
  CheckOptions check;
  check.suites = suites;
  check.contexts = {{kProbeContext}};
  for (const int64_t block : options_.blocks) {
    if (block > 0 && block <= kProbeContext && std::ranges::count(check.blocks, block) == 0)
      check.blocks.push_back(block);
  }
  check.seed = options_.seed;
  check.knobs.cache_dir = options_.knobs.cache_dir;
  const std::function<void()> waiting = track_.launcher.waiting;
  check.progress = options_.progress;
  const CheckReport report = CheckOutside(track_.model, track_.launcher, check, options_.out);
  track_.launcher.waiting = waiting;
  Vetting vetting{std::nullopt, report.verdict() == Verdict::kPass};
  const auto failure = std::ranges::find(report.cases, Status::kFail, &CaseResult::status);
  if (failure != report.cases.end()) vetting.failure = *failure;
  return vetted_[contender] = vetting;
}

std::optional<Sample> Sampler::FailedProbe(const Contender& contender, const Contender& tuned,
                                           std::string& against) {
  bool passed = true;
  for (const auto& [who, suites] :
       {std::pair(contender, std::vector<std::string>()), {tuned, {"prefix"}}}) {
    const Vetting& vetting = Vet(who, suites);
    passed = passed && vetting.passed;
    if (!vetting.failure) continue;
    const CaseResult& failure = *vetting.failure;
    Sample sample =
        Troubled(TellsOfMemory(failure.detail) ? Outcome::kOutOfMemory : Outcome::kWrong,
                 fmt::format("it fails the probe '{}': {}; see {}", failure.label.name,
                             failure.detail, failure.repro),
                 failure.log_end);
    sample.location = failure.location;
    return sample;
  }
  against += passed ? ", after the engine had passed the probes"
                    : "; it failed no probe, but could not run them all";
  return std::nullopt;
}

Sample Sampler::Try(const Contender& contender, const BenchRow& row) {
  const Known& known = Know(contender);
  const Traits& traits = known.traits;
  const RowLabel& label = row.label;
  if (known_.size() > kMostFoldersKept && last_folder_ != traits.folder) remove_all(last_folder_);
  last_folder_ = traits.folder;
  const bool prompts = GoesByPrompt(label, known.facts.can);
  Contender tuned = contender;
  if (prompts && label.block > 0)
    tuned.variables["DSV41_PREFIX_BLOCK_SIZE"] = std::to_string(label.block);

  // What a gate stores of a native engine must not depend on the rows before.
  kept_ = traits.slow_to_start;
  if (traits.native && row.samples.empty()) runner_.reset();
  const bool shared = runner_ && running_ == tuned;
  if (shared)
    notes_.insert(
        "The engine is slow to start, so rows shared a process, and a peak may be an earlier "
        "row's.");
  const bool forgets = !prompts || (traits.native && traits.uses_store && !shared);
  const Exercise exercise = key_.ExerciseFor(label, forgets ? 0 : ++variants_);
  if (row.samples.empty()) {
    const std::string inability = Start(tuned).Inability(exercise, traits);
    if (!inability.empty()) return Troubled(Outcome::kUnable, inability);
  }

  std::string against =
      traits.native
          ? "lockstep's bits, in logits and state"
          : "lockstep's logits, beside the noise of rounding, which shows only gross errors";
  if (!traits.native && options_.probes && row.samples.empty()) {
    if (std::optional<Sample> failed = FailedProbe(contender, tuned, against)) return *failed;
  }
  Path primed;
  if (prompts && label.kind == RowKind::kReplay && !label.planted && traits.uses_store && !kept_) {
    runner_.reset();
    primed = PrimedStore(contender, exercise, traits);
  }
  Sample sample = Start(tuned, primed).Run(exercise, traits);
  if (!forgets) sample.digest.clear();
  sample.against = against;
  return sample;
}

void Sampler::Take(const Contender& contender, BenchRow& row, size_t done, size_t total) {
  Launcher& launcher = track_.launcher;
  launcher.waiting = [this, done, total, doing = row.label.Name()] {
    options_.progress(done, total, doing);
  };
  Sample sample;
  try {
    sample = Try(contender, row);
  } catch (const EngineRefused& refusal) {
    sample =
        Troubled(TellsOfMemory(refusal.what()) ? Outcome::kOutOfMemory : Outcome::kCrashed,
                 fmt::format("it answered with an error: {}", refusal.what()), launcher.log.End());
  } catch (const EngineBroke& broke) {
    // The kernel ends a process so when memory runs out.
    const bool starved = broke.signal == SIGKILL || (broke.how == EngineBroke::How::kEnded &&
                                                     TellsOfMemory(launcher.log.End()));
    sample =
        Troubled(starved ? Outcome::kOutOfMemory : Outcome::kCrashed,
                 fmt::format("{}{}", broke.what(), starved ? ", probably for lack of memory" : ""),
                 launcher.log.End());
  }
  if (!kept_ || sample.outcome != Outcome::kRight) runner_.reset();
  row.samples.push_back(std::move(sample));
}

EngineFacts Sampler::FactsOf(const Contender& contender) const {
  EngineFacts facts = known_.contains(contender)
                          ? known_.at(contender).facts
                          : EngineFacts{contender.command, Excerpt(contender.command), "", {}};
  if (contender.command.starts_with(OwnWorker(track_.model.revision).command)) {
    facts.command.clear();
    facts.name = "lockstep";
  }
  return facts;
}

void Sampler::Describe(const Contender& contender, Measurement& measurement) const {
  measurement.engine = FactsOf(contender);
  if (measurement.engine.command.empty()) {
    Stamp(measurement, track_.model, options_.knobs);
  } else {
    Stamp(measurement, track_.model, environment_);
    const Known known = known_.contains(contender) ? known_.at(contender) : Known();
    measurement.isa = known.isa;
    measurement.threads = known.threads;
  }
  measurement.seed = options_.seed;
  measurement.seconds = stopwatch_.seconds();
  measurement.sizes = options_.sizes;
  measurement.fingerprint = Hex(fingerprint());
  measurement.notes.insert(measurement.notes.end(), notes_.begin(), notes_.end());
}

}  // namespace lockstep
