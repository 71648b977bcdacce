#include "suites/bench/runner.h"

#include <algorithm>

#include "engine/runtime.h"
#include "model/random.h"
#include "model/units.h"
#include "suites/bench/agent.h"
#include "suites/bench/marking.h"
#include "suites/meters.h"
#include "suites/pace.h"

namespace lockstep {
namespace {

// A conversation's next prompt parts from the last one shortly before its end, which is why engines
// keep their last anchor this far back.
constexpr int64_t kRewrittenTokens = 256;
constexpr int64_t kLeastWarmTokens = 32;
constexpr int64_t kLongestWarmBlock = 3072;
constexpr double kMostWarmWork = 1.5e11;
// A small snapshot takes too little time to be timed once.
constexpr double kSnapshotSeconds = 0.02;

Launcher& WithStore(Launcher& launcher, const Path& store, const Path& primed) {
  remove_all(store);
  primed.empty() ? MakeFolder(store)
                 : copy(primed, store,
                        std::filesystem::copy_options::recursive |
                            std::filesystem::copy_options::copy_symlinks);
  launcher.environment["DSV41_PREFIX_CACHE_DIR"] = store;
  return launcher;
}

// An engine may be removing files meanwhile.
int64_t FolderBytes(const Path& folder) {
  int64_t bytes = 0;
  std::error_code gone;
  for (std::filesystem::recursive_directory_iterator at(folder, gone); at != end(at);
       at.increment(gone)) {
    const auto size = static_cast<int64_t>(at->file_size(gone));
    bytes += gone ? 0 : size;
  }
  return bytes;
}

}  // namespace

bool GoesByPrompt(const RowLabel& label, const std::set<std::string>& can) {
  return can.contains("prompt") &&
         (label.kind == RowKind::kReplay || label.kind == RowKind::kAgent ||
          (label.kind == RowKind::kPrefill && !label.planted));
}

Runner::Runner(const Track& track, const Path& primed)
    : track_(track),
      config_(track.model.config()),
      store_(track.folder / "store"),
      primed_(!primed.empty()),
      engine_(WithStore(track.launcher, store_, primed), *track.model.checkpoint) {}

Traits Runner::Discover() {
  Traits traits;
  if (engine_.can().contains("snapshots") && engine_.build().exact) {
    const Path path = track_.folder / "trial";
    remove_all(path);
    engine_.Reset();
    engine_.Feed(std::array{0}, Logits::kLast);
    engine_.Save(path);
    traits.native = LooksLikeSnapshot(path);
    try {
      if (traits.native) const SnapshotReader whole(path, track_.owner, config_);
    } catch (const InputError& error) {
      throw EngineBroke(
          EngineBroke::How::kNonsense,
          fmt::format("its snapshot is lockstep's, but is refused: {}", error.what()));
    }
  }
  if (engine_.Prompt(Random(0, "trial")
                         .Tokens(std::min(kLeastWarmTokens, engine_.max_context()), config_.vocab),
                     nullptr)) {
    traits.uses_store = FolderBytes(store_) > 0;
  }
  return traits;
}

const Path& Runner::Prime(const Exercise& exercise) {
  std::vector<int32_t> earlier = exercise.before;
  const int64_t rewritten = std::min({kRewrittenTokens, engine_.max_context() - exercise.start,
                                      config_.max_context - exercise.start});
  std::ranges::copy(Random(0, "rewritten").Tokens(rewritten, config_.vocab),
                    std::back_inserter(earlier));
  engine_.Prompt(earlier, nullptr);
  return store_;
}

bool Runner::Prompts(const RowLabel& label) const { return GoesByPrompt(label, engine_.can()); }

int64_t Runner::BlockOf(const Exercise& exercise) const {
  if (exercise.label.kind == RowKind::kPrefill) return exercise.end();
  if (exercise.label.kind != RowKind::kReplay && exercise.label.kind != RowKind::kAgent) return 1;
  if (exercise.label.block > 0) return exercise.label.block;
  const auto knob = track_.launcher.environment.find("DSV41_PREFIX_BLOCK_SIZE");
  const int64_t block =
      knob == track_.launcher.environment.end() ? 0 : ReadCount(knob->second).value_or(0);
  return block > 0 ? block : engine_.can().contains("blocks") ? Knobs().replay_block : 1;
}

std::string Runner::Inability(const Exercise& exercise, const Traits& traits) const {
  const RowLabel& label = exercise.label;
  if (label.planted && !traits.native)
    return "a state can be planted only in an engine with lockstep's snapshots";
  if (label.planted && Prompts(label) && !traits.uses_store)
    return "an anchor can be planted only in an engine that stores its own in "
           "DSV41_PREFIX_CACHE_DIR";
  if (label.kind == RowKind::kAgent && !Prompts(label))
    return "an agent's conversation needs an engine that takes prompts";
  if (label.kind == RowKind::kAgent && label.context < kLeastAgentContext)
    return fmt::format("an agent's conversation needs a context of {}", kLeastAgentContext);
  if (label.block > std::ssize(exercise.tokens))
    return fmt::format("a block is longer than the {} new tokens (see --tokens and --contexts)",
                       WithCommas(std::ssize(exercise.tokens)));
  if (exercise.end() > engine_.max_context())
    return fmt::format("the engine's context ends at {}", WithCommas(engine_.max_context()));
  if (label.kind >= RowKind::kSave && !engine_.can().contains("snapshots"))
    return "the engine has no snapshots";
  if (!Prompts(label) && !exercise.from_nothing() && BlockOf(exercise) > 1 &&
      !engine_.can().contains("blocks"))
    return "the engine takes neither blocks nor prompts";
  return "";
}

int64_t Runner::WarmBlock(const Exercise& exercise) const {
  const double affordable = kMostWarmWork / Workload(*track_.model.checkpoint).OfReference(0, 1);
  const int64_t timed = exercise.from_nothing() ? exercise.end() : std::ssize(exercise.tokens);
  return std::min({BlockOf(exercise), timed, kLongestWarmBlock,
                   std::max<int64_t>(kLeastWarmTokens, std::llround(affordable))});
}

// With other tokens, given as those that will be timed are, so that it takes no more memory.
void Runner::Warm(const Exercise& exercise) {
  const int64_t block = WarmBlock(exercise);
  // An engine may treat a block after the first quite otherwise.
  const int64_t least = std::max(kLeastWarmTokens, exercise.from_nothing() ? 0 : 2 * block);
  const int64_t total =
      std::min({RoundUp(least, block), engine_.max_context(), config_.max_context});
  Random random(0, fmt::format("warm {}", exercise.variant));
  engine_.Reset();
  const double before = engine_.busy_seconds();
  if (exercise.from_nothing() && Prompts(exercise.label))
    engine_.Prompt(random.Tokens(total, config_.vocab), nullptr);
  while (engine_.position() + block <= total)
    engine_.Feed(random.Tokens(block, config_.vocab), Logits::kLast);
  double& pace = track_.launcher.slowest_seconds;
  pace = std::max(
      pace, (engine_.busy_seconds() - before) / static_cast<double>(total * config_.layer_count()));
}

Path Runner::NativeSnapshot(const std::string& name, const std::function<State()>& make) {
  Path path = track_.folder / name;
  if (exists(path)) return path;
  const State state = make();
  SnapshotWriter writer(path, track_.owner, state.position);
  for (const Bytes piece : ViewPieces(state)) writer.Write(piece);
  writer.Commit();
  return path;
}

// Rows that are right already would hide a restore that leaves them out.
void Runner::Dirty(const Exercise& exercise, const Traits& traits) {
  if (traits.native) {
    const int64_t position = exercise.start + 1;
    return engine_.Restore(NativeSnapshot(fmt::format("dirt {}", position), [&] {
      return PlantedState(config_, position, UINT64_MAX);
    }));
  }
  engine_.Reset();
  engine_.Feed(
      Random(0, "dirt").Tokens(std::min(exercise.start + 1, 2 * config_.window), config_.vocab),
      Logits::kLast);
}

Path Runner::BaseSnapshot(const Exercise& exercise, const Traits& traits) {
  const std::string name = "base " + exercise.label.Where();
  if (traits.native) return NativeSnapshot(name, [&] { return track_.key.Base(exercise); });
  Path path = traits.folder / name;
  if (exists(path)) return path;
  MakeFolder(traits.folder);
  engine_.Reset();
  engine_.Feed(exercise.before, Logits::kLast);
  engine_.Save(path);
  return path;
}

void Runner::GoToBase(const Exercise& exercise, const Traits& traits) {
  if (engine_.can().contains("snapshots")) return engine_.Restore(BaseSnapshot(exercise, traits));
  engine_.Reset();
  // Asking for logits makes a lazy engine do this work before the clock starts.
  engine_.Feed(exercise.before, Logits::kLast);
}

void Runner::PlantAnchor(const Exercise& exercise) {
  Knobs knobs;
  knobs.threads = 1;
  knobs.prefix_cache_dir = store_;
  knobs.prefix_cache_gb = 1e6;
  const auto backend = MakeBackend(knobs);
  std::mutex turn;
  LiveState state(config_, *backend, turn);
  state.Write(track_.key.Base(exercise));
  const Logger log = [](const std::string& line) {
    if (line.find("NOT-SAVED") != std::string::npos) throw SystemError(line);
  };
  MakeStore(knobs)->KeepAnchor({track_.owner, exercise.before, log}, state);
}

void Runner::CacheBase(const Exercise& exercise, const Traits& traits) {
  if (exercise.label.planted) PlantAnchor(exercise);
  if (!exercise.label.planted && !primed_) Prime(exercise);
  // A first hit warms the way through its cache.
  std::vector<int32_t> other = exercise.before;
  std::ranges::copy(Random(0, fmt::format("hit {}", exercise.variant))
                        .Tokens(std::min(WarmBlock(exercise), kLeastWarmTokens), config_.vocab),
                    std::back_inserter(other));
  engine_.Prompt(other, nullptr);
  // Another engine's cache may be the sequence itself.
  if (traits.native) Dirty(exercise, traits);
}

void Runner::Time(Sample& sample, const std::function<void()>& work) {
  const Counts work_before = engine_.AskCounters().work;
  const double device_before = engine_.AskMemory().busy_seconds;
  const ProcessGauge gauge(engine_.Processes());
  const double before = engine_.busy_seconds();
  work();
  sample.seconds = engine_.busy_seconds() - before;
  sample.peak_bytes = gauge.PeakBytes();
  const DeviceUse device = engine_.AskMemory();
  sample.device_peak_bytes = device.peak_bytes;
  sample.device_seconds = std::max(device.busy_seconds - device_before, 0.0);
  RemoteSubject::Counters counters = engine_.AskCounters();
  for (auto& [name, count] : counters.work)
    count -= work_before.contains(name) ? work_before.at(name) : 0;
  sample.work = std::move(counters.work);
  sample.committed_bytes = std::move(counters.committed_bytes);
}

std::vector<float> Runner::TimePrompt(const Exercise& exercise, Sample& sample) {
  const std::vector<int32_t> text = exercise.Text();
  PromptResult result;
  Time(sample, [&] { result = engine_.Prompt(text, nullptr).value(); });
  sample.through_prompt = true;
  sample.reused = result.reused;
  sample.computed = result.computed;
  sample.first_token_seconds = sample.seconds;
  return result.logits;
}

std::vector<float> Runner::TimeFeeds(const Exercise& exercise, Sample& sample) {
  const std::vector<int32_t> text = exercise.from_nothing() ? exercise.Text() : exercise.tokens;
  const size_t block = BlockOf(exercise);
  std::vector<float> logits;
  Time(sample, [&] {
    const double before = engine_.busy_seconds();
    for (std::span rest(text); !rest.empty();) {
      const size_t count = std::min(block, rest.size());
      const bool wanted = exercise.logits() == Logits::kAll || count == rest.size();
      std::ranges::copy(engine_.Feed(rest.first(count), wanted ? Logits::kLast : Logits::kNone),
                        std::back_inserter(logits));
      if (wanted && sample.first_token_seconds == 0)
        sample.first_token_seconds = engine_.busy_seconds() - before;
      rest = rest.subspan(count);
    }
  });
  sample.computed = std::ssize(text);
  sample.reused = exercise.end() - sample.computed;
  return logits;
}

// The snapshot that was timed is then restored over other tokens, and a step is taken from it.
void Runner::TimeSnapshot(const Exercise& exercise, const Traits& traits, Sample& sample) {
  const bool saving = exercise.label.kind == RowKind::kSave;
  const Path path = track_.folder / "timed";
  const auto save = [&] { sample.snapshot_bytes = engine_.Save(path); };
  const auto restore = [&] { engine_.Restore(path); };
  remove_all(path);
  save();
  std::vector<double> times;
  for (double spent = 0;
       spent < kSnapshotSeconds && times.size() < 5 && sample.outcome == Outcome::kRight;
       spent += times.back()) {
    if (saving) {
      restore();
      remove_all(path);
      Time(sample, save);
    }
    Dirty(exercise, traits);
    saving ? restore() : Time(sample, restore);
    times.push_back(sample.seconds);
    if (engine_.position() != exercise.start) {
      MarkWrong(sample, fmt::format("its snapshot of {} tokens is restored at position {}",
                                    WithCommas(exercise.start), WithCommas(engine_.position())));
      break;
    }
    const double before = engine_.busy_seconds();
    const std::vector<float> logits = engine_.Feed(exercise.tokens, Logits::kLast);
    if (!saving) sample.first_token_seconds = engine_.busy_seconds() - before;
    Mark(exercise, traits, logits, sample);
  }
  sample.seconds = MedianInterval(times, 0).median;
  if (!saving) sample.first_token_seconds += sample.seconds;
  sample.reused = saving ? 0 : exercise.start;
}

// The harness checks each turn before the next, so the engine's pauses are not a server's.
void Runner::TimeAgent(const Exercise& exercise, const Traits& traits, Sample& sample) {
  const std::vector<AgentTurn> turns = AgentTurns(config_, exercise, track_.key.seed());
  for (const AgentTurn& turn : turns) track_.key.Solve(*turn.exercise);
  Warm(exercise);
  engine_.Reset();
  const int64_t stored_before = FolderBytes(store_);
  for (const AgentTurn& turn : turns) {
    Sample part;
    const std::vector<float> logits = TimePrompt(*turn.exercise, part);
    const int64_t stored = std::max<int64_t>(FolderBytes(store_) - stored_before, 0);
    MarkCounts(*turn.exercise, part);
    Mark(*turn.exercise, traits, logits, part);
    AddTurn(sample, turn, part, traits.uses_store ? stored : -1);
    if (sample.outcome != Outcome::kRight) return;
  }
}

void Runner::Mark(const Exercise& exercise, const Traits& traits, std::span<const float> logits,
                  Sample& sample) {
  if (!traits.native) {
    std::vector<float> after;
    for (const int32_t token : exercise.after) {
      if (engine_.position() < engine_.max_context())
        std::ranges::copy(engine_.Feed({&token, 1}, Logits::kLast), std::back_inserter(after));
    }
    return MarkBesideNoise(config_, track_.key, exercise, logits, after, sample);
  }
  const Path path = track_.folder / "after";
  remove_all(path);
  engine_.Save(path);
  State state;
  try {
    state = SnapshotReader(path, track_.owner, config_).Read();
  } catch (const InputError& error) {
    return MarkWrong(sample,
                     fmt::format("its snapshot after the run cannot be read: {}", error.what()));
  }
  MarkBits(config_, track_.key, exercise, logits, state, sample);
}

Sample Runner::Run(const Exercise& exercise, const Traits& traits) {
  Sample sample;
  sample.exact = traits.native;
  const bool snapshot = exercise.label.kind >= RowKind::kSave;
  const bool agent = exercise.label.kind == RowKind::kAgent;
  sample.start = snapshot || agent || exercise.from_nothing() ? 0 : exercise.start;
  sample.end = snapshot ? exercise.start : exercise.end();
  for (const Piece& piece : StatePieces(config_, sample.end))
    sample.logical_bytes[Name(piece.kind)] += piece.bytes();
  if (agent) {
    TimeAgent(exercise, traits, sample);
    return sample;
  }
  // The harness's own long work comes first, so that the engine is not left to cool.
  track_.key.Solve(exercise);
  Warm(exercise);
  const bool prompts = Prompts(exercise.label);
  if (exercise.from_nothing()) {
    engine_.Reset();
  } else {
    prompts ? CacheBase(exercise, traits) : GoToBase(exercise, traits);
  }
  if (snapshot) {
    TimeSnapshot(exercise, traits, sample);
    return sample;
  }
  const std::vector<float> logits =
      prompts ? TimePrompt(exercise, sample) : TimeFeeds(exercise, sample);
  MarkCounts(exercise, sample);
  if (sample.outcome == Outcome::kRight && exercise.label.planted &&
      sample.reused != exercise.start) {
    sample.outcome = Outcome::kUnable;
    sample.detail = "its prefix cache did not take the planted anchor; feed the context";
    return sample;
  }
  Mark(exercise, traits, logits, sample);
  return sample;
}

}  // namespace lockstep
