#include "bench/timed_engine.h"

#include <algorithm>

#include "base/memory_gauge.h"
#include "base/units.h"
#include "bench/agent.h"
#include "bench/run_checks.h"
#include "engine/runtime.h"
#include "harness/cases/workload.h"
#include "model/random.h"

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
  // A server chooses its own chunks, so blocks of a given size are prompts that grow by so much.
  if (KindOf(can) == EngineKind::kServer && label.kind == RowKind::kReplay && label.block > 0)
    return false;
  return can.contains("prompt") &&
         (label.kind == RowKind::kReplay || label.kind == RowKind::kAgent ||
          (label.kind == RowKind::kPrefill && !label.planted));
}

TimedEngine::TimedEngine(const BenchContext& context, const Path& primed, const SlotLimits& limits)
    : context_(context),
      config_(context.model.config()),
      store_(context.folder / "store"),
      primed_(!primed.empty()),
      engine_(WithStore(context.launcher, store_, primed), context.model.checkpoint->folder(),
              config_, limits) {
  engine_.NameLogits(SampleOfIds(config_.vocab));
}

EngineTraits TimedEngine::Discover() {
  EngineTraits traits;
  if (engine_.can().contains("snapshots") && engine_.build().exact) {
    const Path path = context_.folder / "trial";
    remove_all(path);
    engine_.Reset();
    engine_.Feed(std::array{0}, Logits::kLast);
    engine_.Save(path);
    traits.native = LooksLikeSnapshot(path);
    try {
      if (traits.native) const SnapshotReader whole(path, context_.owner, config_);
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

const Path& TimedEngine::Prime(const RunInput& input) {
  std::vector<int32_t> earlier = input.before;
  const int64_t rewritten = std::min(
      {kRewrittenTokens, engine_.max_context() - input.start, config_.max_context - input.start});
  std::ranges::copy(Random(0, "rewritten").Tokens(rewritten, config_.vocab),
                    std::back_inserter(earlier));
  engine_.Prompt(earlier, nullptr);
  return store_;
}

bool TimedEngine::Prompts(const RowLabel& label) const {
  return GoesByPrompt(label, engine_.can());
}

int64_t TimedEngine::BlockOf(const RunInput& input) const {
  if (input.label.kind == RowKind::kPrefill) return input.end();
  if (input.label.kind != RowKind::kReplay && input.label.kind != RowKind::kAgent) return 1;
  if (input.label.block > 0) return input.label.block;
  const auto knob = context_.launcher.environment.find("DSV41_PREFIX_BLOCK_SIZE");
  const int64_t block =
      knob == context_.launcher.environment.end() ? 0 : ReadCount(knob->second).value_or(0);
  return block > 0 ? block : engine_.can().contains("blocks") ? Knobs().replay_block : 1;
}

std::string TimedEngine::WhyUnable(const RunInput& input, const EngineTraits& traits) const {
  const RowLabel& label = input.label;
  if (label.planted && !traits.native)
    return "a state can be planted only in an engine with lockstep's snapshots";
  if (label.planted && Prompts(label) && !traits.uses_store)
    return "an anchor can be planted only in an engine that stores its own in "
           "DSV41_PREFIX_CACHE_DIR";
  if (engine_.kind() == EngineKind::kCacheless && !input.from_nothing())
    return "the engine has no KV cache, so only its prefill can be timed";
  if (label.kind == RowKind::kAgent && !Prompts(label))
    return "an agent's conversation needs an engine that takes prompts";
  if (label.kind == RowKind::kAgent && label.context < kLeastAgentContext)
    return fmt::format("an agent's conversation needs a context of {}", kLeastAgentContext);
  if (label.block > std::ssize(input.tokens))
    return fmt::format("a block is longer than the {} new tokens (see --tokens and --contexts)",
                       WithCommas(std::ssize(input.tokens)));
  if (input.end() > engine_.max_context())
    return fmt::format("the engine's context ends at {}", WithCommas(engine_.max_context()));
  if (label.kind >= RowKind::kSave && !engine_.can().contains("snapshots"))
    return "the engine has no snapshots";
  if (!Prompts(label) && !input.from_nothing() && BlockOf(input) > 1 &&
      !engine_.can().contains("blocks"))
    return "the engine takes neither blocks nor prompts";
  return WhyUnableInSlots(label);
}

int64_t TimedEngine::WarmBlock(const RunInput& input) const {
  const double affordable = kMostWarmWork / Workload(*context_.model.checkpoint).OfReference(0, 1);
  const int64_t timed = input.from_nothing() ? input.end() : std::ssize(input.tokens);
  return std::min({BlockOf(input), timed, kLongestWarmBlock,
                   std::max<int64_t>(kLeastWarmTokens, std::llround(affordable))});
}

// With other tokens, given as those that will be timed are, so that it takes no more memory.
void TimedEngine::Warm(const RunInput& input) {
  const int64_t block = WarmBlock(input);
  // An engine may treat a block after the first quite otherwise.
  const int64_t least = std::max(kLeastWarmTokens, input.from_nothing() ? 0 : 2 * block);
  const int64_t total =
      std::min({RoundUp(least, block), engine_.max_context(), config_.max_context});
  Random random(0, fmt::format("warm {}", input.variant));
  engine_.Reset();
  const double before = engine_.busy_seconds();
  if (input.from_nothing() && Prompts(input.label))
    engine_.Prompt(random.Tokens(total, config_.vocab), nullptr);
  while (engine_.position() + block <= total)
    engine_.Feed(random.Tokens(block, config_.vocab), Logits::kLast);
  double& pace = context_.launcher.slowest_seconds;
  pace = std::max(
      pace, (engine_.busy_seconds() - before) / static_cast<double>(total * config_.layer_count()));
}

Path TimedEngine::NativeSnapshot(const std::string& name, const std::function<State()>& make) {
  Path path = context_.folder / (name + (engine_.can().contains("drafts") ? " with drafts" : ""));
  if (exists(path)) return path;
  State state = make();
  // A build without drafts does not know the format that has their rows.
  if (!engine_.can().contains("drafts")) state.draft_rows.clear();
  WriteSnapshot(path, context_.owner, state);
  return path;
}

// Rows that are right already would hide a restore that leaves them out.
void TimedEngine::Dirty(const RunInput& input, const EngineTraits& traits) {
  if (traits.native) {
    const int64_t position = input.start + 1;
    return engine_.Restore(NativeSnapshot(fmt::format("dirt {}", position), [&] {
      return PlantedState(config_, position, UINT64_MAX);
    }));
  }
  engine_.Reset();
  engine_.Feed(
      Random(0, "dirt").Tokens(std::min(input.start + 1, 2 * config_.window), config_.vocab),
      Logits::kLast);
}

Path TimedEngine::BaseSnapshot(const RunInput& input, const EngineTraits& traits) {
  const std::string name = "base " + input.label.Where();
  if (traits.native)
    return NativeSnapshot(name, [&] { return context_.expected_results.Base(input); });
  Path path = traits.folder / name;
  if (exists(path)) return path;
  MakeFolder(traits.folder);
  engine_.Reset();
  engine_.Feed(input.before, Logits::kLast);
  engine_.Save(path);
  return path;
}

void TimedEngine::GoToBase(const RunInput& input, const EngineTraits& traits) {
  if (engine_.can().contains("snapshots")) return engine_.Restore(BaseSnapshot(input, traits));
  engine_.Reset();
  // Asking for logits makes a lazy engine do this work before the clock starts.
  engine_.Feed(input.before, Logits::kLast);
}

void TimedEngine::PlantAnchor(const RunInput& input) {
  Knobs knobs;
  knobs.threads = 1;
  knobs.prefix_cache_dir = store_;
  knobs.prefix_cache_gb = 1e6;
  const auto backend = MakeBackend(knobs);
  std::mutex turn;
  LiveState state(config_, *backend, turn);
  state.Write(context_.expected_results.Base(input));
  if (!engine_.can().contains("drafts")) state.WriteDraftRows({});
  const Logger log = [](const std::string& line) {
    if (line.find("NOT-SAVED") != std::string::npos) throw ResourceError(line);
  };
  MakeStore(knobs)->KeepAnchor({context_.owner, input.before, log}, state);
}

void TimedEngine::CacheBase(const RunInput& input, const EngineTraits& traits) {
  if (input.label.planted) PlantAnchor(input);
  if (!input.label.planted && !primed_) Prime(input);
  // A first hit warms the way through its cache.
  std::vector<int32_t> other = input.before;
  std::ranges::copy(Random(0, fmt::format("hit {}", input.variant))
                        .Tokens(std::min(WarmBlock(input), kLeastWarmTokens), config_.vocab),
                    std::back_inserter(other));
  engine_.Prompt(other, nullptr);
  // Another engine's cache may be the sequence itself.
  if (traits.native) Dirty(input, traits);
}

void TimedEngine::Time(Sample& sample, const std::function<void()>& work) {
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

std::vector<float> TimedEngine::TimePrompt(const RunInput& input, Sample& sample) {
  const std::vector<int32_t> text = input.Text();
  PromptResult result;
  Time(sample, [&] { result = engine_.Prompt(text, nullptr).value(); });
  sample.through_prompt = true;
  sample.reused = result.reused;
  sample.computed = result.computed;
  sample.first_token_seconds = sample.seconds;
  return result.logits;
}

std::vector<float> TimedEngine::TimeFeeds(const RunInput& input, Sample& sample) {
  const std::vector<int32_t> text = input.from_nothing() ? input.Text() : input.tokens;
  const size_t block = BlockOf(input);
  std::vector<float> logits;
  Time(sample, [&] {
    const double before = engine_.busy_seconds();
    for (std::span rest(text); !rest.empty();) {
      const size_t count = std::min(block, rest.size());
      const bool wanted = input.logits() == Logits::kAll || count == rest.size();
      std::ranges::copy(engine_.Feed(rest.first(count), wanted ? Logits::kLast : Logits::kNone),
                        std::back_inserter(logits));
      sample.computed += engine_.position() - engine_.reused();
      if (wanted && sample.first_token_seconds == 0)
        sample.first_token_seconds = engine_.busy_seconds() - before;
      rest = rest.subspan(count);
    }
  });
  sample.reused = std::max<int64_t>(input.end() - sample.computed, 0);
  return logits;
}

// A server decodes only tokens of its own choice, so the expected logits follow those. Its time
// includes whatever part of the base it computes again.
void TimedEngine::TimeReply(RunInput input, const EngineTraits& traits, Sample& sample) {
  // A first reply warms the decode steps.
  engine_.GenerateAll(std::array{ReplyRequest{input.tokens, 2}});
  engine_.Prompt(input.before, nullptr);
  std::vector<int32_t> prompt = input.before;
  prompt.push_back(input.tokens.front());
  std::vector<GreedyReply> replies;
  Time(sample, [&] {
    replies = engine_.GenerateAll(std::array{ReplyRequest{prompt, std::ssize(input.tokens)}});
  });
  const auto& [reply, logits] = replies.front();
  sample.reused = reply.reused;
  sample.computed = input.end() - reply.reused;
  std::copy(reply.tokens.begin(), reply.tokens.end() - 1, input.tokens.begin() + 1);
  input.after.clear();
  Check(input, traits, logits, sample);
}

// The snapshot that was timed is then restored over other tokens, and a step is taken from it.
void TimedEngine::TimeSnapshot(const RunInput& input, const EngineTraits& traits, Sample& sample) {
  const bool saving = input.label.kind == RowKind::kSave;
  const Path path = context_.folder / "timed";
  const auto save = [&] { sample.snapshot_bytes = engine_.Save(path); };
  const auto restore = [&] { engine_.Restore(path); };
  remove_all(path);
  save();
  std::vector<double> times;
  double spent = 0;
  while (spent < kSnapshotSeconds && times.size() < 5 && sample.outcome == Outcome::kRight) {
    if (saving) {
      restore();
      remove_all(path);
      Time(sample, save);
    }
    Dirty(input, traits);
    saving ? restore() : Time(sample, restore);
    spent += times.emplace_back(sample.seconds);
    if (engine_.position() != input.start) {
      MarkWrong(sample, fmt::format("its snapshot of {} tokens is restored at position {}",
                                    WithCommas(input.start), WithCommas(engine_.position())));
      break;
    }
    const double before = engine_.busy_seconds();
    const std::vector<float> logits = engine_.Feed(input.tokens, Logits::kLast);
    if (!saving) sample.first_token_seconds = engine_.busy_seconds() - before;
    Check(input, traits, logits, sample);
  }
  sample.seconds = MedianInterval(times, 0).median;
  if (!saving) sample.first_token_seconds += sample.seconds;
  sample.reused = saving ? 0 : input.start;
}

// The harness checks each turn before the next, so the engine's pauses are not a server's.
void TimedEngine::TimeAgent(const RunInput& input, const EngineTraits& traits, Sample& sample) {
  const std::vector<AgentTurn> turns = AgentTurns(config_, input, context_.expected_results.seed());
  for (const AgentTurn& turn : turns) context_.expected_results.Expect(*turn.input);
  Warm(input);
  engine_.Reset();
  const int64_t stored_before = FolderBytes(store_);
  for (const AgentTurn& turn : turns) {
    Sample part;
    const std::vector<float> logits = TimePrompt(*turn.input, part);
    const int64_t stored = std::max<int64_t>(FolderBytes(store_) - stored_before, 0);
    CheckCounts(*turn.input, part);
    Check(*turn.input, traits, logits, part);
    AddTurn(sample, turn, part, traits.uses_store ? stored : -1);
    if (sample.outcome != Outcome::kRight) return;
  }
}

void TimedEngine::Check(const RunInput& input, const EngineTraits& traits,
                        std::span<const float> logits, Sample& sample) {
  if (!traits.native) {
    const std::span steps =
        std::span(input.after)
            .first(std::min<int64_t>(std::ssize(input.after),
                                     engine_.max_context() - engine_.position()));
    std::vector<float> after;
    // An engine without a KV cache shows as much in one feed.
    const size_t block = engine_.kind() == EngineKind::kCacheless ? steps.size() : 1;
    for (size_t i = 0; i < steps.size(); i += block)
      std::ranges::copy(engine_.Feed(steps.subspan(i, block), Logits::kAll),
                        std::back_inserter(after));
    return CheckAgainstNoise(config_, context_.expected_results, input, logits, after,
                             engine_.named_logits(), sample);
  }
  const Path path = context_.folder / "after";
  remove_all(path);
  engine_.Save(path);
  State state;
  try {
    state = SnapshotReader(path, context_.owner, config_).Read();
  } catch (const InputError& error) {
    return MarkWrong(sample,
                     fmt::format("its snapshot after the run cannot be read: {}", error.what()));
  }
  CheckBits(config_, context_.expected_results, input, logits, state, sample);
}

Sample TimedEngine::Run(const RunInput& input, const EngineTraits& traits) {
  Sample sample;
  sample.exact = traits.native;
  const bool snapshot = input.label.kind >= RowKind::kSave;
  const bool agent = input.label.kind == RowKind::kAgent;
  sample.start = snapshot || agent || input.from_nothing() ? 0 : input.start;
  sample.end = snapshot ? input.start : input.end();
  for (const Piece& piece : StatePieces(config_, sample.end))
    sample.logical_bytes[Name(piece.kind)] += piece.bytes();
  if (agent) {
    TimeAgent(input, traits, sample);
    return sample;
  }
  if (input.label.kind == RowKind::kDecode && engine_.kind() == EngineKind::kServer &&
      engine_.can().contains("generate") && engine_.can().contains("prompt")) {
    Warm(input);
    TimeReply(input, traits, sample);
    return sample;
  }
  // The harness's own long work comes first, so that the engine is not left to cool.
  context_.expected_results.Expect(input);
  Warm(input);
  if (input.label.kind == RowKind::kBatch || input.label.kind == RowKind::kSpeculative) {
    input.label.kind == RowKind::kBatch ? TimeBatch(input, traits, sample)
                                        : TimeSpeculation(input, traits, sample);
    return sample;
  }
  const bool prompts = Prompts(input.label);
  if (input.from_nothing()) {
    engine_.Reset();
  } else {
    prompts ? CacheBase(input, traits) : GoToBase(input, traits);
  }
  if (snapshot) {
    TimeSnapshot(input, traits, sample);
    return sample;
  }
  const std::vector<float> logits = prompts ? TimePrompt(input, sample) : TimeFeeds(input, sample);
  CheckCounts(input, sample);
  if (sample.outcome == Outcome::kRight && input.label.planted && sample.reused != input.start) {
    sample.outcome = Outcome::kUnable;
    sample.detail = "its prefix cache did not take the planted anchor; feed the context";
    return sample;
  }
  Check(input, traits, logits, sample);
  return sample;
}

}  // namespace lockstep
