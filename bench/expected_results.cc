#include "bench/expected_results.h"

#include <algorithm>

#include "harness/cases/workload.h"
#include "model/random.h"

namespace lockstep {
namespace {

constexpr double kStretchWork = 1e11;
constexpr double kSecondOpinionWork = 1e8;

}  // namespace

std::vector<int32_t> RunInput::Text() const {
  std::vector<int32_t> text = before;
  text.insert(text.end(), tokens.begin(), tokens.end());
  return text;
}

Digest DigestOf(const State& state) {
  Hasher hasher;
  for (const Bytes piece : ViewPieces(state)) hasher.Add(piece);
  return hasher.Finish();
}

ExpectedResults::ExpectedResults(Model model, const BenchOptions& options,
                                 std::function<void()> busy)
    : model_(std::move(model)), sizes_(options.sizes), seed_(options.seed), busy_(std::move(busy)) {
  knobs_.cache_dir = options.knobs.cache_dir;
  knobs_.prealloc_tokens = 0;
}

RunInput ExpectedResults::InputFor(const RowLabel& label, int64_t variant, int64_t sequence) const {
  const Config& config = model_.config();
  const int64_t room = std::min(std::max(sizes_.tokens, sizes_.steps), label.context / 2);
  RunInput input{label, variant, label.context - room, {}, {}, {}};
  const int64_t count = input.decodes()                  ? sizes_.steps
                        : label.kind == RowKind::kReplay ? sizes_.tokens
                        : label.kind == RowKind::kPrefill || label.kind == RowKind::kAgent ? room
                                                                                           : 1;
  // No two contexts share a start, which an engine could remember.
  const auto draw = [&](std::string_view part, int64_t of_variant, int64_t tokens) {
    return Random(seed_, fmt::format("bench {} {} {}", label.context, part, of_variant))
        .Tokens(tokens, config.vocab);
  };
  input.before = draw("before", input.from_nothing() ? variant : 0, input.start);
  input.sequence = sequence;
  input.seen = input.from_nothing() ? 0 : input.start;
  input.tokens = draw(sequence == 0 ? "tokens" : fmt::format("tokens of {}", sequence), variant,
                      std::min(count, room));
  input.after =
      draw("after", variant, std::min(RunInput::kStepsAfter, config.max_context - input.end()));
  return input;
}

ExpectedResults::Oracle& ExpectedResults::OracleFor(bool other_revision) {
  Oracle& oracle = oracles_[other_revision ? 1 : 0];
  Model model = model_;
  if (other_revision)
    model.revision = model.revision == Revision::k1017 ? Revision::kOriginal : Revision::k1017;
  if (!oracle.engine) oracle.engine = EngineSubject(model, knobs_);
  return oracle;
}

std::vector<float> ExpectedResults::FeedLong(Subject& engine, std::span<const int32_t> tokens,
                                             Logits logits) const {
  const Workload workload(*model_.checkpoint);
  std::vector<float> rows;
  while (!tokens.empty()) {
    busy_();
    const auto stretch = static_cast<size_t>(
        std::clamp(kStretchWork / workload.OfReference(engine.position(), 1), 1024.0, 32768.0));
    const size_t count = std::min(tokens.size(), stretch);
    const bool wanted = logits == Logits::kAll || count == tokens.size();
    std::ranges::copy(engine.Feed(tokens.first(count), wanted ? logits : Logits::kNone),
                      std::back_inserter(rows));
    tokens = tokens.subspan(count);
  }
  return rows;
}

const State& ExpectedResults::BaseOf(Oracle& oracle, const RunInput& input) {
  const int64_t variant = input.turn > 0 ? input.variant : 0;
  const std::tuple key(input.label.context, input.label.planted, input.turn, variant);
  if (oracle.bases.contains(key)) return oracle.bases[key];
  if (input.label.planted)
    return oracle.bases[key] = PlantedState(model_.config(), input.start, seed_);
  oracle.engine->Reset();
  if (input.parent) oracle.engine->WriteState(BaseOf(oracle, *input.parent));
  // Of an agent's states only the newest is kept. The few turns that go back work theirs out again.
  std::erase_if(oracle.bases, [](const auto& base) { return std::get<2>(base.first) > 0; });
  FeedLong(*oracle.engine, std::span(input.before).subspan(oracle.engine->position()),
           Logits::kNone);
  return oracle.bases[key] = oracle.engine->ReadState().value();
}

const State& ExpectedResults::Base(const RunInput& input) {
  return BaseOf(OracleFor(false), input);
}

void ExpectedResults::Begin(Oracle& oracle, const RunInput& input) {
  if (input.from_nothing() && input.variant > 0) {
    oracle.engine->Reset();
    FeedLong(*oracle.engine, input.before, Logits::kNone);
  } else {
    oracle.engine->WriteState(BaseOf(oracle, input));
  }
}

State ExpectedResults::StateAfter(const RunInput& input) {
  Oracle& oracle = OracleFor(false);
  Begin(oracle, input);
  FeedLong(*oracle.engine, input.tokens, Logits::kNone);
  return oracle.engine->ReadState().value();
}

std::vector<Draft> ExpectedResults::DraftsAfter(const RunInput& input,
                                                std::span<const int64_t> counts) {
  Oracle& oracle = OracleFor(false);
  Begin(oracle, input);
  std::vector<Draft> drafts;
  for (const int64_t count : counts) {
    FeedLong(*oracle.engine,
             std::span(input.tokens).first(count).subspan(oracle.engine->position() - input.start),
             Logits::kNone);
    drafts.push_back(oracle.engine->MakeDraft(input.tokens[count]));
  }
  return drafts;
}

const ExpectedResult& ExpectedResults::Expect(const RunInput& input, bool other_revision) {
  Oracle& oracle = OracleFor(other_revision);
  const std::tuple key(input.label.context, input.label.planted, input.end(), input.logits(),
                       input.variant, input.from_nothing() && input.variant > 0, input.turn,
                       input.sequence);
  if (oracle.results.contains(key)) return oracle.results[key];
  // No text but the standard one comes again.
  std::erase_if(oracle.results, [&](const auto& entry) {
    const int64_t variant = std::get<4>(entry.first);
    return variant != 0 && variant != input.variant;
  });
  const Config& config = model_.config();
  Subject& engine = *oracle.engine;
  Begin(oracle, input);

  const std::span tokens(input.tokens);
  const double affordable =
      kSecondOpinionWork / Workload(*model_.checkpoint).OfReference(input.end(), 1);
  const std::span last =
      tokens.last(std::min(tokens.size(), static_cast<size_t>(std::clamp(affordable, 1.0, 8.0))));
  const bool all = input.logits() == Logits::kAll;
  ExpectedResult expected;
  expected.logits = FeedLong(engine, tokens.first(tokens.size() - last.size()),
                             all ? Logits::kAll : Logits::kNone);
  State before_last = engine.ReadState().value();
  const std::vector<float> rows = engine.Feed(last, Logits::kAll);
  expected.logits.insert(expected.logits.end(), all ? rows.begin() : rows.end() - config.vocab,
                         rows.end());
  const State state = engine.ReadState().value();
  expected.state = DigestOf(state);
  expected.logits_after = FeedLong(engine, input.after, Logits::kAll);

  if (!other_revision && input.sequence == 0) {
    busy_();
    const auto reference = ReferenceSubject(model_, knobs_, Numerics::kPublished);
    reference->WriteState(before_last);
    expected.doubt =
        LogitMismatch(config, rows, reference->Feed(last, Logits::kAll), before_last.position);
    if (!expected.doubt)
      expected.doubt = StateMismatch(config, state, reference->ReadState().value());
  }
  return oracle.results[key] = std::move(expected);
}

}  // namespace lockstep
