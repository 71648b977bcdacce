#include "bench/sampler.h"

#include <algorithm>
#include <csignal>

#include "base/units.h"
#include "bench/run_checks.h"
#include "harness/protocol/worker.h"
#include "harness/subject/provenance.h"
#include "model/fingerprint.h"
#include "suites/outside/check.h"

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

Sample SampleWithoutRate(Outcome outcome, std::string detail, std::string log_end = "") {
  Sample sample;
  sample.outcome = outcome;
  sample.detail = std::move(detail);
  sample.log_end = std::move(log_end);
  return sample;
}

}  // namespace

EngineCommand OwnWorker(Revision revision, std::string_view fault) {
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
      context_{model,
               {Fingerprint(*model.checkpoint, options.knobs.cache_dir), model.revision},
               key_,
               launcher,
               absolute(scratch_.path())} {
  launcher.exchange = context_.folder;
}

Sampler::~Sampler() {
  timed_.reset();
  context_.launcher.waiting = [] {};
  context_.launcher.environment = environment_;
  context_.launcher.exchange = context_.launcher.scratch.path();
}

void Sampler::Configure(const EngineCommand& engine_command) {
  timed_.reset();
  context_.launcher.command = engine_command.command;
  context_.launcher.environment = engine_command.variables;
  context_.launcher.environment.insert(environment_.begin(), environment_.end());
  context_.launcher.log.ForgetEnd();
}

TimedEngine& Sampler::Start(const EngineCommand& engine_command, const Path& primed) {
  if (timed_ && running_ == engine_command) return *timed_;
  Configure(engine_command);
  running_ = engine_command;
  return timed_.emplace(context_, primed);
}

const Sampler::Known& Sampler::Know(const EngineCommand& engine_command) {
  if (known_.contains(engine_command)) return known_[engine_command];
  const Stopwatch stopwatch;
  TimedEngine& timed = Start(engine_command);
  const bool slow = stopwatch.seconds() > kSlowStartSeconds;
  EngineTraits traits = timed.Discover();
  traits.slow_to_start = slow;
  traits.folder = context_.folder / std::to_string(known_.size());
  const RemoteSubject& engine = timed.engine();
  const Known& known = known_[engine_command] = {
      traits,
      {engine_command.command, engine.name(), engine.build().commit, engine.can()},
      engine.build().isa,
      engine.build().threads};
  if (!slow) timed_.reset();
  return known;
}

// Another process fills it, or the memory of that cold prefill would count as the replay's.
Path Sampler::PrimedStore(const EngineCommand& engine_command, const RunInput& input,
                          const EngineTraits& traits) {
  Path primed = traits.folder / ("store " + input.label.Where());
  if (exists(primed)) return primed;
  const Path store = Start(engine_command).Prime(input);
  timed_.reset();
  MakeFolder(traits.folder);
  rename(store, primed);
  return primed;
}

const Sampler::ProbeOutcome& Sampler::RunProbes(const EngineCommand& engine_command,
                                                const std::vector<std::string>& suites) {
  if (probed_.contains(engine_command)) return probed_[engine_command];
  Configure(engine_command);
  CheckOptions check;
  check.suites = suites;
  check.contexts = {{kProbeContext}};
  for (const int64_t block : options_.blocks) {
    if (block > 0 && block <= kProbeContext && std::ranges::count(check.blocks, block) == 0)
      check.blocks.push_back(block);
  }
  check.seed = options_.seed;
  check.knobs.cache_dir = options_.knobs.cache_dir;
  const std::function<void()> waiting = context_.launcher.waiting;
  check.progress = options_.progress;
  const CheckReport report = CheckOutside(context_.model, context_.launcher, check, options_.out);
  context_.launcher.waiting = waiting;
  ProbeOutcome outcome{std::nullopt, report.verdict() == Verdict::kPass};
  const auto failure = std::ranges::find(report.cases, Status::kFail, &CaseResult::status);
  if (failure != report.cases.end()) outcome.failure = *failure;
  return probed_[engine_command] = outcome;
}

std::optional<Sample> Sampler::FailedProbe(const EngineCommand& engine_command,
                                           const EngineCommand& tuned, std::string& against) {
  bool passed = true;
  for (const auto& [who, suites] :
       {std::pair(engine_command, std::vector<std::string>()), {tuned, {"prefix"}}}) {
    const ProbeOutcome& outcome = RunProbes(who, suites);
    passed = passed && outcome.passed;
    if (!outcome.failure) continue;
    const CaseResult& failure = *outcome.failure;
    Sample sample =
        SampleWithoutRate(TellsOfMemory(failure.detail) ? Outcome::kOutOfMemory : Outcome::kWrong,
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

Sample Sampler::Try(const EngineCommand& engine_command, const BenchRow& row) {
  const Known& known = Know(engine_command);
  const EngineTraits& traits = known.traits;
  const RowLabel& label = row.label;
  if (known_.size() > kMostFoldersKept && last_folder_ != traits.folder) remove_all(last_folder_);
  last_folder_ = traits.folder;
  const bool prompts = GoesByPrompt(label, known.facts.can);
  EngineCommand tuned = engine_command;
  if (prompts && label.block > 0)
    tuned.variables["DSV41_PREFIX_BLOCK_SIZE"] = std::to_string(label.block);

  // What a gate stores of a native engine must not depend on the rows before.
  kept_ = traits.slow_to_start;
  if (traits.native && row.samples.empty()) timed_.reset();
  const bool shared = timed_ && running_ == tuned;
  if (shared)
    notes_.insert(
        "The engine is slow to start, so rows shared a process, and a peak may be an earlier "
        "row's.");
  const bool forgets = !prompts || (traits.native && traits.uses_store && !shared);
  const RunInput input = key_.InputFor(label, forgets ? 0 : ++variants_);
  if (row.samples.empty()) {
    const std::string why_unable = Start(tuned).WhyUnable(input, traits);
    if (!why_unable.empty()) return SampleWithoutRate(Outcome::kUnable, why_unable);
  }

  std::string against =
      traits.native
          ? "lockstep's bits, in logits and state"
          : "lockstep's logits, beside the noise of rounding, which shows only gross errors";
  if (!traits.native && options_.probes && row.samples.empty()) {
    if (std::optional<Sample> failed = FailedProbe(engine_command, tuned, against)) return *failed;
  }
  Path primed;
  if (prompts && label.kind == RowKind::kReplay && !label.planted && traits.uses_store && !kept_) {
    timed_.reset();
    primed = PrimedStore(engine_command, input, traits);
  }
  Sample sample = Start(tuned, primed).Run(input, traits);
  if (!forgets) sample.digest.clear();
  sample.against = against;
  return sample;
}

void Sampler::Take(const EngineCommand& engine_command, BenchRow& row, size_t done, size_t total) {
  Launcher& launcher = context_.launcher;
  launcher.waiting = [this, done, total, doing = row.label.Name()] {
    options_.progress(done, total, doing);
  };
  Sample sample;
  try {
    sample = Try(engine_command, row);
  } catch (const EngineRefused& refusal) {
    sample = SampleWithoutRate(
        TellsOfMemory(refusal.what()) ? Outcome::kOutOfMemory : Outcome::kCrashed,
        fmt::format("it answered with an error: {}", refusal.what()), launcher.log.End());
  } catch (const EngineBroke& broke) {
    // The kernel ends a process so when memory runs out.
    const bool starved = broke.signal == SIGKILL || (broke.how == EngineBroke::How::kEnded &&
                                                     TellsOfMemory(launcher.log.End()));
    sample = SampleWithoutRate(
        starved ? Outcome::kOutOfMemory : Outcome::kCrashed,
        fmt::format("{}{}", broke.what(), starved ? ", probably for lack of memory" : ""),
        launcher.log.End());
  }
  if (!kept_ || sample.outcome != Outcome::kRight) timed_.reset();
  row.samples.push_back(std::move(sample));
}

EngineFacts Sampler::FactsOf(const EngineCommand& engine_command) const {
  EngineFacts facts =
      known_.contains(engine_command)
          ? known_.at(engine_command).facts
          : EngineFacts{engine_command.command, Excerpt(engine_command.command), "", {}};
  if (engine_command.command.starts_with(OwnWorker(context_.model.revision).command)) {
    facts.command.clear();
    facts.name = "lockstep";
  }
  return facts;
}

void Sampler::Describe(const EngineCommand& engine_command, Measurement& measurement) const {
  measurement.engine = FactsOf(engine_command);
  if (measurement.engine.command.empty()) {
    Stamp(measurement, context_.model, options_.knobs);
  } else {
    Stamp(measurement, context_.model, environment_);
    const Known known = known_.contains(engine_command) ? known_.at(engine_command) : Known();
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
