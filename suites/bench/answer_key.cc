#include "suites/bench/answer_key.h"

#include <algorithm>

#include "model/random.h"
#include "suites/pace.h"

namespace lockstep {
namespace {

constexpr double kStretchWork = 1e11;
constexpr double kSecondOpinionWork = 1e8;

}  // namespace

std::vector<int32_t> Exercise::Text() const {
  std::vector<int32_t> text = before;
  text.insert(text.end(), tokens.begin(), tokens.end());
  return text;
}

Digest DigestOf(const State& state) {
  Hasher hasher;
  for (const Bytes piece : ViewPieces(state)) hasher.Add(piece);
  return hasher.Finish();
}

AnswerKey::AnswerKey(Model model, const BenchOptions& options, std::function<void()> busy)
    : model_(std::move(model)), sizes_(options.sizes), seed_(options.seed), busy_(std::move(busy)) {
  knobs_.cache_dir = options.knobs.cache_dir;
  knobs_.prealloc_tokens = 0;
}

Exercise AnswerKey::ExerciseFor(const RowLabel& label, int64_t variant) const {
  const Config& config = model_.config();
  const int64_t room = std::min(std::max(sizes_.tokens, sizes_.steps), label.context / 2);
  Exercise exercise{label, variant, label.context - room, {}, {}, {}};
  const int64_t count = label.kind == RowKind::kDecode   ? sizes_.steps
                        : label.kind == RowKind::kReplay ? sizes_.tokens
                        : label.kind == RowKind::kPrefill || label.kind == RowKind::kAgent ? room
                                                                                           : 1;
  // No two contexts share a start, which an engine could remember.
  const auto draw = [&](std::string_view part, int64_t of_variant, int64_t tokens) {
    return Random(seed_, fmt::format("bench {} {} {}", label.context, part, of_variant))
        .Tokens(tokens, config.vocab);
  };
  exercise.before = draw("before", exercise.from_nothing() ? variant : 0, exercise.start);
  exercise.seen = exercise.from_nothing() ? 0 : exercise.start;
  exercise.tokens = draw("tokens", variant, std::min(count, room));
  exercise.after =
      draw("after", variant, std::min(Exercise::kStepsAfter, config.max_context - exercise.end()));
  return exercise;
}

AnswerKey::Solver& AnswerKey::SolverFor(bool other_revision) {
  Solver& solver = solvers_[other_revision ? 1 : 0];
  Model model = model_;
  if (other_revision)
    model.revision = model.revision == Revision::k1017 ? Revision::kOriginal : Revision::k1017;
  if (!solver.engine) solver.engine = EngineSubject(model, knobs_);
  return solver;
}

std::vector<float> AnswerKey::FeedLong(Subject& engine, std::span<const int32_t> tokens,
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

const State& AnswerKey::BaseOf(Solver& solver, const Exercise& exercise) {
  const int64_t variant = exercise.turn > 0 ? exercise.variant : 0;
  const std::tuple key(exercise.label.context, exercise.label.planted, exercise.turn, variant);
  if (solver.bases.contains(key)) return solver.bases[key];
  if (exercise.label.planted)
    return solver.bases[key] = PlantedState(model_.config(), exercise.start, seed_);
  solver.engine->Reset();
  if (exercise.parent) solver.engine->WriteState(BaseOf(solver, *exercise.parent));
  // Of an agent's states only the newest is kept. The few turns that go back work theirs out again.
  std::erase_if(solver.bases, [](const auto& base) { return std::get<2>(base.first) > 0; });
  FeedLong(*solver.engine, std::span(exercise.before).subspan(solver.engine->position()),
           Logits::kNone);
  return solver.bases[key] = solver.engine->ReadState().value();
}

const State& AnswerKey::Base(const Exercise& exercise) {
  return BaseOf(SolverFor(false), exercise);
}

void AnswerKey::Begin(Solver& solver, const Exercise& exercise) {
  if (exercise.from_nothing() && exercise.variant > 0) {
    solver.engine->Reset();
    FeedLong(*solver.engine, exercise.before, Logits::kNone);
  } else {
    solver.engine->WriteState(BaseOf(solver, exercise));
  }
}

State AnswerKey::StateAfter(const Exercise& exercise) {
  Solver& solver = SolverFor(false);
  Begin(solver, exercise);
  FeedLong(*solver.engine, exercise.tokens, Logits::kNone);
  return solver.engine->ReadState().value();
}

const Solution& AnswerKey::Solve(const Exercise& exercise, bool other_revision) {
  Solver& solver = SolverFor(other_revision);
  const std::tuple key(exercise.label.context, exercise.label.planted, exercise.end(),
                       exercise.logits(), exercise.variant,
                       exercise.from_nothing() && exercise.variant > 0, exercise.turn);
  if (solver.solutions.contains(key)) return solver.solutions[key];
  const Config& config = model_.config();
  Subject& engine = *solver.engine;
  Begin(solver, exercise);

  const std::span tokens(exercise.tokens);
  const double affordable =
      kSecondOpinionWork / Workload(*model_.checkpoint).OfReference(exercise.end(), 1);
  const std::span last =
      tokens.last(std::min(tokens.size(), static_cast<size_t>(std::clamp(affordable, 1.0, 8.0))));
  const bool all = exercise.logits() == Logits::kAll;
  Solution solution;
  solution.logits = FeedLong(engine, tokens.first(tokens.size() - last.size()),
                             all ? Logits::kAll : Logits::kNone);
  State before_last = engine.ReadState().value();
  const std::vector<float> rows = engine.Feed(last, Logits::kAll);
  solution.logits.insert(solution.logits.end(), all ? rows.begin() : rows.end() - config.vocab,
                         rows.end());
  const State state = engine.ReadState().value();
  solution.state = DigestOf(state);
  solution.logits_after = FeedLong(engine, exercise.after, Logits::kAll);

  if (!other_revision) {
    busy_();
    const auto reference = ReferenceSubject(model_, knobs_, Numerics::kPublished);
    reference->WriteState(before_last);
    solution.doubt =
        LogitMismatch(config, rows, reference->Feed(last, Logits::kAll), before_last.position);
    if (!solution.doubt)
      solution.doubt = StateMismatch(config, state, reference->ReadState().value());
  }
  return solver.solutions[key] = std::move(solution);
}

}  // namespace lockstep
