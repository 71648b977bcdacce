// Deterministic simulation: a seed draws a model's shape, the knobs, and everything that happens.
#include <algorithm>

#include "base/json.h"
#include "kernels/cpu/cpu_backend.h"
#include "model/random.h"
#include "suites/suites.h"

namespace lockstep {
namespace {

constexpr int64_t kRandomContext = 40000;

template <typename T>
T OneOf(Random& random, std::initializer_list<T> choices) {
  return choices.begin()[random.Below(std::ssize(choices))];
}

// Small numbers are the likeliest.
int64_t UpTo(Random& random, int64_t most) { return random.Between(1, random.Between(1, most)); }

void DrawLayers(Random& random, Json& shape) {
  const int64_t count = random.Between(1, 5);
  std::vector<int64_t> ratios, kv_sources, index_sources, engrams;
  int64_t ratio = 0;
  for (int64_t n = 0; n < count; ++n) {
    const int64_t kind = random.Below(6);
    const bool source = kind == 1 || (kind > 1 && ratio == 0);
    if (source) {
      ratio = OneOf(random, {1, 2, 2, 2, 3, 4});
      kv_sources.push_back(n);
    }
    if (source || kind == 2 || kind == 3) index_sources.push_back(n);
    ratios.push_back(kind == 0 ? 0 : ratio);
    if (random.Below(4) == 0) engrams.push_back(n);
  }
  const bool candidates = !kv_sources.empty() && random.Below(3) > 0;
  shape.update({{"num_hidden_layers", count},
                {"compress_ratios", ratios},
                {"kv_source_layer_ids", kv_sources},
                {"index_source_layer_ids", index_sources},
                {"engram_layer_ids", engrams},
                {"candidate_source_layer_id", candidates ? kv_sources.back() : kNone}});
}

Json DrawShape(Random& random) {
  Json shape = {{"max_position_embeddings", kRandomContext}};
  DrawLayers(random, shape);
  for (const char* const key : {"hidden_size", "head_dim", "q_lora_rank", "index_head_dim",
                                "moe_intermediate_size", "engram_head_dim"}) {
    shape[key] = kGroup * OneOf(random, {1, 1, 1, 2, 2, 3, 5});
  }
  for (const char* const key : {"num_attention_heads", "index_n_heads", "hc_mult",
                                "hc_sinkhorn_iters", "engram_n_heads", "candidate_block_size"}) {
    shape[key] = UpTo(random, 9);
  }
  shape["qk_rope_head_dim"] = 2 * random.Between(0, 16);
  shape["o_groups"] = OneOf(random, {1, 2, 4});
  shape["o_lora_rank"] = kGroup / shape["o_groups"].get<int64_t>() * random.Between(1, 3);
  shape["sliding_window"] = UpTo(random, 70);
  const int64_t topk = UpTo(random, 40);
  shape["index_topk"] = topk;
  shape["candidate_topk_blocks"] =
      DivideUp(topk - 1, shape["candidate_block_size"]) + UpTo(random, 4);
  const int64_t experts = random.Between(1, 9);
  shape["n_routed_experts"] = experts;
  shape["num_experts_per_tok"] = UpTo(random, experts);
  shape["norm_topk_prob"] = random.Below(4) > 0;
  shape["swiglu_limit"] = OneOf(random, {0, 1, 10});
  shape["engram_max_ngram_size"] = random.Between(2, 5);
  return shape;
}

void DrawKnobs(Random& random, const TokenStream& stream, Knobs& knobs) {
  const std::vector<std::string> isas = AvailableIsas();
  // Each draw is made whatever the machine has, so a seed gives the same steps everywhere.
  const uint64_t isa = random.Bits();
  knobs.isa = isa % 8 == 0 ? isas[isa / 8 % isas.size()] : knobs.isa;
  knobs.chunk_tokens = OneOf<int64_t>(random, {UpTo(random, 100), 2048});
  knobs.prealloc_tokens = OneOf<int64_t>(random, {0, stream.start + UpTo(random, 100), 131072});
  knobs.threads = random.Between(1, 4);
  knobs.replay_block = UpTo(random, 64);
  knobs.anchor_stride = UpTo(random, 64);
  knobs.anchors_per_prompt = random.Between(0, 4);
  knobs.guard_tokens = UpTo(random, 32) - 1;
}

Step DrawStep(Random& random, const TokenStream& stream) {
  using Kind = Step::Kind;
  Step step{
      OneOf(random, {Kind::kFeed, Kind::kFeed, Kind::kFeed, Kind::kFeed, Kind::kFeed, Kind::kFeed,
                     Kind::kStray, Kind::kBegin, Kind::kBeginOther, Kind::kSave, Kind::kSave,
                     Kind::kRestore, Kind::kRestore, Kind::kRestoreDamaged, Kind::kReopen,
                     Kind::kSwitch, Kind::kSwitch, Kind::kPrompt, Kind::kPrompt})};
  if (step.kind == Kind::kPrompt && stream.start > 0) step.kind = Kind::kFeed;
  if (step.kind == Kind::kBegin) step.count = UpTo(random, 40) - 1;
  if (step.kind != Kind::kFeed && step.kind != Kind::kStray && step.kind != Kind::kPrompt)
    return step;
  step.count = UpTo(random, OneOf(random, {3, 20, 100}));
  step.logits = static_cast<Logits>(random.Below(3));
  if (step.kind == Kind::kFeed) return step;
  if (step.kind == Kind::kPrompt) step.count += 20;
  step.kept = step.count + 1 - UpTo(random, std::min<int64_t>(step.count + 1, 100));
  step.branch = step.kind == Kind::kPrompt ? random.Below(2) : 0;
  return step;
}

// Kernels and the store take other paths at sizes that the usual draws never reach. Half of the
// cases go to one such size each, in turn. Returns the steps that it takes to get there.
std::vector<Step> DrawExtreme(Random& random, int64_t number, Json& shape, Case& c) {
  const auto two_layers = [&](int64_t ratio) {
    shape.update({{"num_hidden_layers", 2},
                  {"compress_ratios", {ratio, ratio}},
                  {"kv_source_layer_ids", {0}},
                  {"index_source_layer_ids", {0, 1}},
                  {"candidate_source_layer_id", 0},
                  {"engram_layer_ids", {1}}});
  };
  switch (number % 8) {
    case 0:  // More candidates than the indexer unpacks at a time, and many picks among them.
      two_layers(random.Between(1, 2));
      shape.update({{"candidate_topk_blocks", random.Between(150, 250)},
                    {"candidate_block_size", random.Between(5, 9)},
                    {"index_topk", random.Between(100, 300)}});
      c.stream.start = random.Between(5000, 9000);
      return {};
    case 2: {  // Anchors past a page of the store, with groups that lie across its border.
      two_layers(OneOf(random, {3, 5, 7}));
      c.stream.start = 0;
      c.knobs.anchors_per_prompt = random.Between(1, 4);
      const int64_t length = random.Between(1070, 1200);
      return {{Step::Kind::kPrompt, length, Logits::kLast, length},
              {Step::Kind::kPrompt, length + 9, Logits::kLast, length}};
    }
    case 4:  // Enough heads for threads to share those of one query.
      two_layers(2);
      shape.update({{"num_attention_heads", random.Between(9, 15) | 1},
                    {"head_dim", 128},
                    {"sliding_window", 70}});
      c.knobs.threads = random.Between(2, 4);
      c.stream.start = random.Between(100, 3000);
      return {{Step::Kind::kFeed, 1, Logits::kAll}, {Step::Kind::kFeed, 2, Logits::kAll}};
    case 6:  // Rows too long for one block of a product.
      two_layers(2);
      shape["hidden_size"] = kGroup * (random.Between(17, 23) | 1);
      return {};
    default:
      return {};
  }
}

// Two thirds of the models get one.
void DrawDraftHead(Random& random, Json& shape) {
  if (random.Below(3) == 0) return;
  const int64_t layers = shape["num_hidden_layers"];
  std::vector<int64_t> targets = {random.Below(layers)};
  for (int64_t n = targets[0] + 1; n < layers; ++n) {
    if (random.Below(2) == 0) targets.push_back(n);
  }
  const int64_t experts = random.Between(1, 6);
  shape.update({{"num_nextn_predict_layers", UpTo(random, 3)},
                {"dspark_block_size", random.Between(1, 6)},
                {"dspark_target_layer_ids", targets},
                {"dspark_markov_rank", random.Between(1, 70)},
                {"dspark_n_routed_experts", experts},
                {"dspark_num_experts_per_tok", UpTo(random, experts)}});
}

// A batch, or a step in one of several slots. Some cannot be taken.
std::vector<Step> DrawStepsInSlots(Random& random, const Case& c, bool drafts) {
  constexpr int64_t kSlots = 4;
  const int64_t choice = random.Below(6);
  const int64_t first = random.Below(kSlots);
  if (choice == 0 && drafts) return {{.kind = Step::Kind::kDraft, .slot = first}};
  std::vector<Step> steps(choice < 3 ? 1 : random.Between(2, kSlots));
  for (int64_t i = 0; i < std::ssize(steps); ++i) {
    Step& step = steps[i];
    do {
      step = DrawStep(random, c.stream);
    } while (step.kind == Step::Kind::kReopen || (choice > 1 && !step.Feeds()));
    step.slot = (first + i) % kSlots;
    step.batch = steps.size() > 1 ? std::ssize(c.steps) : 0;
    if (step.kind == Step::Kind::kBegin) step.text = random.Below(kSlots);
    if (!step.Feeds() || (step.kind == Step::Kind::kFeed && random.Below(3) > 0)) continue;
    step.logits = Logits::kAll;
    step.reject = random.Between(0, std::min<int64_t>(step.count - 1, 12));
    if (step.kind == Step::Kind::kStray) step.kept = step.count - step.reject;
  }
  return steps;
}

}  // namespace

Case RandomCase(const Knobs& knobs, uint64_t seed, int64_t number) {
  Random random(seed, fmt::format("random case {}", number));
  Case c;
  c.label = {"random", fmt::format("case {} of seed {}", number, seed), "mixed", 0};
  Json shape = DrawShape(random);
  c.stream.seed = random.Below(1'000'000'000);
  c.stream.start =
      OneOf<int64_t>(random, {0, 0, UpTo(random, 3000), UpTo(random, kRandomContext - 3000)});
  c.knobs = knobs;
  DrawKnobs(random, c.stream, c.knobs);
  c.steps = {{Step::Kind::kBegin}, {Step::Kind::kFeed, UpTo(random, 100), Logits::kAll}};
  std::ranges::copy(DrawExtreme(random, number, shape, c), std::back_inserter(c.steps));
  StepCursor cursor;
  for (const Step& step : c.steps) cursor.Take(step);
  const auto add = [&](const Step& step) {
    if (!cursor.CanTake(step)) return;
    cursor.Take(step);
    c.steps.push_back(step);
  };
  for (const int64_t steps = random.Between(6, 24); std::ssize(c.steps) < steps;)
    add(DrawStep(random, c.stream));

  DrawDraftHead(random, shape);
  c.shape = DumpJson(shape);
  for (int64_t slot = 0; slot < 4; ++slot) {
    if (!cursor.At({.kind = {}, .slot = slot}).on_stream)
      add({.kind = Step::Kind::kBegin, .count = UpTo(random, 30), .slot = slot, .text = slot});
  }
  for (const int64_t steps = std::ssize(c.steps) + random.Between(4, 16);
       std::ssize(c.steps) < steps;)
    std::ranges::for_each(DrawStepsInSlots(random, c, shape.contains("dspark_block_size")), add);
  return c;
}

std::vector<Case> RandomCases(const Scope& scope) {
  std::vector<Case> cases;
  for (int64_t i = 0; scope.first && i < kRandomCases; ++i)
    cases.push_back(RandomCase(scope.knobs, scope.seed, i));
  return cases;
}

}  // namespace lockstep
