#include "bench/sampler.h"

#include <algorithm>
#include <csignal>
#include <random>

#include "base/system.h"
#include "base/units.h"
#include "bench/run_checks.h"
#include "harness/cases/sensitivity.h"
#include "harness/protocol/worker.h"
#include "harness/subject/provenance.h"
#include "harness/subject/shortage.h"
#include "model/fingerprint.h"
#include "suites/outside/check.h"

namespace lockstep {
namespace {

constexpr double kSlowStartSeconds = 3;
constexpr int64_t kProbeContext = 1024;
constexpr size_t kMostFoldersKept = 8;

Sample SampleWithoutRate(Outcome outcome, std::string detail, std::string log_end = "") {
  Sample sample;
  sample.outcome = outcome;
  sample.detail = std::move(detail);
  sample.log_end = std::move(log_end);
  return sample;
}

}  // namespace

EngineCommand OwnWorker(Revision revision, std::string_view fault) {
  return {fmt::format("exec {} {}", ShellWord(RunningProgram().string()),
                      WorkerArguments(revision, fault))};
}

Sampler::Sampler(const Model& model, Launcher& launcher, const BenchOptions& options)
    : options_(options),
      environment_(launcher.environment),
      scratch_(model.config(), options),
      expected_(model, options,
                [&launcher] {
                  if (launcher.signals.Came()) throw Interrupted();
                  launcher.waiting();
                }),
      context_{model,
               {Fingerprint(*model.checkpoint, options.knobs.cache_dir), model.revision,
                DraftFingerprint(*model.checkpoint, options.knobs.cache_dir)},
               expected_,
               launcher,
               absolute(scratch_.path())},
      next_variant_(options.first_variant.value_or(1 + int64_t{std::random_device()()} * 1000)),
      why_uncheckable_(WhyLogitsProveNothing(model, options.knobs)) {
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

TimedEngine& Sampler::Start(const EngineCommand& engine_command, const Path& primed,
                            const SlotLimits& limits) {
  if (timed_ && running_ == engine_command && running_limits_ == limits) return *timed_;
  running_limits_ = limits;
  Configure(engine_command);
  running_ = engine_command;
  return timed_.emplace(context_, primed, limits);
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

const std::optional<Sample>& Sampler::RunProbes(const EngineCommand& engine_command,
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
  check.fail_fast = true;
  if (options_.minutes) check.minutes = *options_.minutes - stopwatch_.seconds() / 60;
  check.knobs.cache_dir = options_.knobs.cache_dir;
  const std::function<void()> waiting = context_.launcher.waiting;
  check.progress = options_.progress;
  const CheckReport report =
      CheckOutside(WithWidths(context_.model), context_.launcher, check, options_.out);
  context_.launcher.waiting = waiting;
  if (report.interrupted) throw Interrupted();
  std::optional<Sample>& sample = probed_[engine_command];
  const auto failure = std::ranges::find(report.cases, Status::kFail, &CaseResult::status);
  const auto undecided = std::ranges::find(report.cases, Status::kUndecided, &CaseResult::status);
  if (failure != report.cases.end()) {
    sample = SampleWithoutRate(Outcome::kWrong,
                               fmt::format("it fails the probe '{}': {}; see {}",
                                           failure->label.name, failure->detail, failure->repro),
                               failure->log_end);
    sample->location = failure->location;
  } else if (report.verdict() != Verdict::kPass) {
    sample = SampleWithoutRate(
        Outcome::kUndecided,
        fmt::format("the probes are undecided ({}); --no-probes would time it without them",
                    undecided == report.cases.end() ? "none ran" : undecided->detail));
  }
  return sample;
}

bool Sampler::IsOwn(const EngineCommand& engine_command) const {
  return engine_command.command.starts_with(OwnWorker(context_.model.revision).command);
}

Sample Sampler::Run(const EngineCommand& engine_command, const EngineCommand& tuned,
                    const RunInput& input) {
  const Known& known = known_.at(engine_command);
  const RowLabel& label = input.label;
  Path primed;
  if (GoesByPrompt(label, known.facts.can) && label.kind == RowKind::kReplay && !label.planted &&
      known.traits.uses_store && !kept_) {
    timed_.reset();
    primed = PrimedStore(engine_command, input, known.traits);
  }
  Sample sample = Start(tuned, primed, LimitsOf(label)).Run(input, known.traits);
  if (!kept_) timed_.reset();
  sample.variant = input.variant;
  if (input.variant > 0) sample.digest.clear();
  return sample;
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
  if (timed_ && running_ == tuned)
    notes_.insert(
        "The engine is slow to start, so rows shared a process, and a peak may be an earlier "
        "row's.");
  // An engine may keep a cache anywhere, so a timed text is one that it has never seen. Only the
  // digest that reports store needs the standard text, and our own engine has no hidden cache.
  const bool with_digest = traits.native && row.samples.empty() && (!prompts || traits.uses_store);
  const bool times_standard = with_digest && IsOwn(engine_command) && !options_.first_variant;
  const RunInput input = expected_.InputFor(label, times_standard ? 0 : next_variant_++);
  if (row.samples.empty()) {
    const std::string why_unable = Start(tuned, {}, LimitsOf(label)).WhyUnable(input, traits);
    if (!why_unable.empty()) return SampleWithoutRate(Outcome::kUnable, why_unable);
  }
  if (!traits.native && options_.probes) {
    if (const auto& stand_in = RunProbes(engine_command, {})) return *stand_in;
    if (const auto& stand_in = RunProbes(tuned, {"prefix"})) return *stand_in;
  }

  Sample standard;
  if (with_digest && !times_standard)
    standard = Run(engine_command, tuned, expected_.InputFor(label, 0));
  if (standard.outcome != Outcome::kRight) return standard;
  Sample sample = Run(engine_command, tuned, input);
  if (!standard.digest.empty()) {
    sample.digest = standard.digest;
    sample.work = standard.work;
    sample.committed_bytes = standard.committed_bytes;
  }
  sample.against =
      traits.native
          ? "lockstep's bits, in logits and state"
          : fmt::format(
                "lockstep's logits, within the noise of rounding, which shows only gross errors{}",
                options_.probes ? ", after the engine had passed the probes" : "");
  if (!traits.native && !options_.probes)
    notes_.insert("With --no-probes, this verdict does not say that the engine is right.");
  return sample;
}

void Sampler::Take(const EngineCommand& engine_command, BenchRow& row, size_t done, size_t total) {
  Launcher& launcher = context_.launcher;
  launcher.waiting = [this, done, total, doing = row.label.Name()] {
    options_.progress(done, total, doing);
  };
  Sample sample;
  try {
    sample = why_uncheckable_.empty() ? Try(engine_command, row)
                                      : SampleWithoutRate(Outcome::kUndecided, why_uncheckable_);
  } catch (const OutOfMemory& error) {
    sample = SampleWithoutRate(Outcome::kOutOfMemory, error.what(), launcher.log.End());
  } catch (const ResourceError& error) {
    sample = SampleWithoutRate(Outcome::kUndecided, ShortageText(error));
  } catch (const EngineRefused& refusal) {
    sample = SampleWithoutRate(Outcome::kCrashed,
                               fmt::format("it answered with an error: {}", refusal.what()),
                               launcher.log.End());
  } catch (const EngineBroke& broke) {
    // A container's or a scheduler's memory limit ends a process so, unseen by the kernel's count.
    const bool starved = broke.signal == SIGKILL;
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
  if (IsOwn(engine_command)) {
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
