// The figures of docs/figures.md about state. Each comes with a check of what it measured.
#include <algorithm>
#include <cstring>
#include <map>

#include "base/json.h"
#include "base/memory_gauge.h"
#include "base/units.h"
#include "engine/runtime.h"
#include "engine/store/folder.h"
#include "harness/cases/case.h"
#include "harness/subject/subject.h"
#include "model/fingerprint.h"
#include "model/presets.h"
#include "model/synth.h"

namespace lockstep {
namespace {

constexpr int64_t kPortTokens = 75471;
constexpr int kRounds = 7;

void Require(bool holds, std::string_view what) {
  if (!holds) throw std::logic_error(std::string(what));
}

// The released shape's state needs no weights.
struct ReleasedRig {
  explicit ReleasedRig(const Knobs& user) : knobs(user), scratch(user.prefix_cache_dir) {
    knobs.prefix_cache_dir = scratch.path();
    knobs.prefix_cache_gb = 1e6;
    store = MakeStore(knobs);
  }

  std::unique_ptr<LiveState> NewState() {
    return std::make_unique<LiveState>(config, *backend, turn);
  }

  Knobs knobs;
  Config config = ConfigOfShape(ReleasedShape());
  SnapshotOwner owner{};
  ScratchFolder scratch;
  std::mutex turn;
  std::unique_ptr<Backend> backend = MakeBackend(knobs);
  std::unique_ptr<Store> store;
};

// Takes turns between `restore` and memcpy, both into memory that was never touched.
void CompareWithMemcpy(ReleasedRig& context, const State& expected,
                       const std::function<void(LiveState&)>& restore) {
  const std::vector<uint8_t> source(StateBytes(context.config, expected.position), 1);
  double copying = 1e9;
  double restoring = 1e9;
  for (int round = 0; round < kRounds; ++round) {
    const auto memory = context.backend->Reserve(std::ssize(source));
    memory->Commit(std::ssize(source));
    const Stopwatch copy;
    std::memcpy(memory->data(), source.data(), source.size());
    copying = std::min(copying, copy.seconds());

    const auto state = context.NewState();
    const Stopwatch stopwatch;
    restore(*state);
    restoring = std::min(restoring, stopwatch.seconds());
    Require(state->Read() == expected, "the restored state differs");
  }
  fmt::print("  restore {:.1f} ms, memcpy {:.1f} ms: {:.2f} of its speed\n", 1e3 * restoring,
             1e3 * copying, copying / restoring);
}

void Snapshots(const Knobs& knobs) {
  ReleasedRig context(knobs);
  const Path path = context.scratch.path() / "snapshot";
  for (const int64_t tokens : {kPortTokens, context.config.max_context}) {
    const State planted = PlantedState(context.config, tokens, 0);
    auto state = context.NewState();
    state->Write(planted);
    const Stopwatch stopwatch;
    const int64_t bytes = context.store->Save(path, context.owner, *state);
    fmt::print("snapshot of {} tokens: {} ({:.1f} bytes a token plus 3 MiB), saved in {:.0f} ms\n",
               WithCommas(tokens), ByteSize(bytes),
               static_cast<double>(bytes - (3 << 20)) / static_cast<double>(tokens),
               1e3 * stopwatch.seconds());
    state.reset();
    CompareWithMemcpy(context, planted, [&](LiveState& fresh) {
      context.store->Restore(path, context.owner, fresh);
    });
  }
}

void Anchors(const Knobs& knobs) {
  constexpr int64_t kAnchors = 22;
  ReleasedRig context(knobs);
  const std::vector<int32_t> prompt = TokenStream().Tokens(context.config, kPortTokens);
  const Logger quiet = [](const std::string& /*line*/) {};
  const PrefixRequest request{context.owner, prompt, quiet};
  const auto state = context.NewState();
  int64_t stored = 0;
  int64_t last = 0;
  // With one seed, the rows of a planted state go on from those of a shorter one.
  for (int64_t i = kAnchors - 1; i >= 0; --i) {
    state->Write(PlantedState(context.config, kPortTokens - 1024 * i, 0));
    context.store->KeepAnchor(request, *state);
    last = StoreFolder(context.knobs).List().bytes() - stored;
    stored += last;
  }
  for (int64_t i = 0; i < kAnchors; ++i) {
    const int64_t position = kPortTokens - 1024 * i;
    context.store->Resume(request, position, *state);
    Require(state->Read() == PlantedState(context.config, position, 0), "an anchor differs");
  }
  fmt::print("{} anchors 1,024 apart, up to {} tokens: {}; the last one added {}\n", kAnchors,
             WithCommas(kPortTokens), ByteSize(stored), ByteSize(last));
  CompareWithMemcpy(context, PlantedState(context.config, kPortTokens, 0),
                    [&](LiveState& fresh) { context.store->Resume(request, kPortTokens, fresh); });
}

void WorkingMemory(const Knobs& knobs) {
  constexpr int64_t kStretch = 20480;
  const Model model = OpenModel("toy", Revision::k1017, knobs);
  const Config& config = model.config();
  MemoryGauge gauge;
  const auto engine = EngineSubject(model, knobs);
  for (const int64_t end : {int64_t{100} << 10, config.max_context}) {
    while (engine->position() < end) {
      const int64_t from = engine->position();
      engine->Feed(TokenStream{from, 0, true}.Tokens(config, std::min(kStretch, end - from)),
                   Logits::kLast);
    }
    const int64_t state = StateBytes(config, end);
    fmt::print("toy, {} tokens fed: a state of {}, and at the peak {} more\n", WithCommas(end),
               ByteSize(state), ByteSize(gauge.PeakBytes() - state));
  }
}

void ReplayBlocks(const Knobs& knobs) {
  constexpr int64_t kReplayed = 1024;
  const Model model = OpenModel("wide", Revision::k1017, knobs);
  const State start = PlantedState(model.config(), 65536, 0);
  const std::vector<int32_t> tokens = TokenStream().Tokens(model.config(), kReplayed);
  std::optional<State> first;
  for (const int64_t block : {1024, 1024, 512, 256, 128}) {
    Knobs in_blocks = knobs;
    in_blocks.chunk_tokens = block;
    MemoryGauge gauge;
    const auto engine = EngineSubject(model, in_blocks);
    engine->WriteState(start);
    const Stopwatch stopwatch;
    engine->Feed(tokens, Logits::kLast);
    const double tok_s = kReplayed / stopwatch.seconds();
    const int64_t peak = gauge.PeakBytes();
    // The first run only reads the weights.
    if (first)
      fmt::print("wide, replay in blocks of {}: {:.1f} tok/s, {}\n", block, tok_s, ByteSize(peak));
    if (!first) first = engine->ReadState();
    Require(engine->ReadState() == first, "the state depends on the block size");
  }
}

// Both stores hold unrelated prompts, which all continue the empty page.
void Lookups(const Knobs& user) {
  const Model model = OpenModel("toy", Revision::k1017, user);
  for (const int64_t entries : {250, 25'000}) {
    const ScratchFolder scratch(user.prefix_cache_dir);
    Knobs knobs = user;
    knobs.prefix_cache_dir = scratch.path();
    knobs.threads = 1;
    Sequence sequence = Engine(model.checkpoint, knobs, model.revision, {}).NewSequence();
    const auto text = [&](int64_t i) {
      return TokenStream{0, static_cast<uint64_t>(i)}.Tokens(model.config(), 6);
    };
    for (int64_t i = 0; i < entries / 2; ++i) sequence.Prompt(text(i));
    std::array<std::vector<double>, 2> seconds;
    for (int64_t i = 0; i < 100; ++i) {
      for (const int64_t hit : {0, 1}) {
        const Stopwatch stopwatch;
        const PromptResult result = sequence.Prompt(text(hit == 1 ? i : entries + i));
        seconds[hit].push_back(stopwatch.seconds());
        Require((result.reused == 5) == (hit == 1), "a lookup went wrong");
      }
    }
    for (std::vector<double>& times : seconds) std::ranges::sort(times);
    const Stopwatch first;
    Engine(model.checkpoint, knobs, model.revision, {}).NewSequence().Prompt(text(0));
    fmt::print(
        "{} entries: a miss with its saves {:.2f} ms, a hit {:.2f} ms, a new engine's first hit "
        "{:.0f} ms\n",
        WithCommas(entries), 1e3 * seconds[0][50], 1e3 * seconds[1][50], 1e3 * first.seconds());
  }
}

// The store is given a planted state, which spares a prefill.
void FarReplay(const Knobs& user) {
  constexpr int64_t kTurn = 1024;
  const ScratchFolder scratch(user.prefix_cache_dir);
  Knobs knobs = user;
  knobs.prefix_cache_dir = scratch.path();
  const Model model = OpenModel("toy", Revision::k1017, knobs);
  const Config& config = model.config();
  const std::vector<int32_t> text = TokenStream().Tokens(config, config.max_context);
  const int64_t start = config.max_context - (kRounds + 1) * kTurn;
  const State planted = PlantedState(config, start, 0);
  std::mutex turn;
  const auto backend = MakeBackend(knobs);
  LiveState state(config, *backend, turn);
  state.Write(planted);
  const Logger quiet = [](const std::string& /*line*/) {};
  MakeStore(knobs)->KeepAnchor(
      {{Fingerprint(*model.checkpoint, knobs.cache_dir), model.revision}, text, quiet}, state);
  const Engine engine(model.checkpoint, knobs, model.revision, {});
  Sequence prompted = engine.NewSequence(), fed = engine.NewSequence();
  fed.WriteState(planted);
  std::vector<double> shares;
  double rate = 0;
  for (int64_t end = start + kTurn; end <= config.max_context; end += kTurn) {
    const Stopwatch prompting;
    const PromptResult result = prompted.Prompt(std::span(text).first(end));
    rate = static_cast<double>(result.computed) / prompting.seconds();
    const Stopwatch feeding;
    const std::vector<float> logits =
        fed.Feed(std::span(text).subspan(end - kTurn, kTurn), Logits::kLast);
    if (end > start + kTurn) shares.push_back(rate * feeding.seconds() / kTurn);
    Require(logits == result.logits, "a prompt and a feed differ");
  }
  std::ranges::sort(shares);
  fmt::print("toy at 1m, turns of {}: a prompt computes {:.0f} tok/s, {:.2f} of a feed's rate\n",
             WithCommas(kTurn), rate, shares[kRounds / 2]);
}

int RunBenchmarks(std::vector<std::string> names) {
  const std::map<std::string, void (*)(const Knobs&)> benchmarks = {
      {"snapshots", Snapshots}, {"anchors", Anchors}, {"memory", WorkingMemory},
      {"blocks", ReplayBlocks}, {"lookups", Lookups}, {"replay", FarReplay}};
  if (names.empty()) names = {"snapshots", "anchors", "memory"};
  try {
    std::vector<std::string> warnings;
    const Knobs knobs = ReadKnobs(ProcessEnvironment(), warnings);
    for (const std::string& name : names) {
      if (!benchmarks.contains(name))
        Refuse("'{}' is none of snapshots, anchors, memory, blocks, lookups and replay",
               Excerpt(name));
    }
    for (const std::string& name : names) benchmarks.at(name)(knobs);
  } catch (const InputError& error) {
    fmt::print(stderr, "lockstep: {}\n", error.what());
    return 2;
  } catch (const std::logic_error& error) {
    fmt::print("FAIL: {}\n", error.what());
    return 1;
  }
  return 0;
}

}  // namespace

}  // namespace lockstep

int main(int argc, char** argv) { return lockstep::RunBenchmarks({argv + 1, argv + argc}); }
