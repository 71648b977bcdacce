#include "engine/drafts.h"

#include <algorithm>

namespace lockstep {
namespace {

// Leaves each place's stream, and its logits without the Markov term, in the stages' workspace.
void RunStages(Runtime& runtime, DraftStages& stages, std::span<const DraftRequest> requests) {
  const DraftConfig& draft = runtime.config.draft;
  std::vector<BlockPlan> plans;
  std::vector<int32_t> tokens;
  for (const DraftRequest& request : requests) {
    const LiveState& state = *request.state;
    plans.push_back(
        PlanDraft(runtime.config, state.position(), state.context_rows(), state.max_reject()));
    tokens.push_back(request.lead);
    tokens.resize(plans.size() * draft.places, draft.noise_token);
  }
  runtime.seams.pass(plans);
  std::vector<Segment> segments;
  segments.reserve(requests.size());
  for (size_t i = 0; i < requests.size(); ++i) {
    segments.push_back({plans[i], *requests[i].state->draft_caches(), nullptr,
                        std::span(tokens).subspan(i * draft.places, draft.places), nullptr});
  }
  runtime.Run({runtime.model, stages.config, runtime.model.draft.stages, stages.experts,
               *runtime.backend, stages.workspace, segments},
              requests.front().state->graphs());
}

// Of each sequence.
op::Out RowsOfPlace(const op::Out& rows, int64_t place, int64_t places) {
  return {rows[place], rows.count / places, rows.width, rows.stride * places};
}

// Weights that give no finite logits may cost speed, but must not end a reply.
int32_t Guess(std::span<const float> logits, const Sampling& sampling, int64_t position) {
  if (std::ranges::all_of(logits, [](float x) { return std::isfinite(x); }))
    return ChooseToken(logits, sampling, position);
  return static_cast<int32_t>(std::ranges::max_element(logits) - logits.begin());
}

// The Markov term of a place needs the guess before it, so the host takes part in each.
void GuessPlace(Runtime& runtime, const Workspace& stages, std::span<const DraftRequest> requests,
                int64_t place, std::span<Draft> drafts) {
  const Config& c = runtime.config;
  const DraftWeights& weights = runtime.model.draft;
  const Workspace& w = runtime.workspace;
  Backend& backend = *runtime.backend;
  const op::Out features = w.features.Columns(0, c.hidden + c.draft.markov_rank);
  const op::Out markov_rows = features.Columns(c.hidden, c.draft.markov_rank);
  std::vector<float> row(markov_rows.width);
  for (int64_t i = 0; i < features.count; ++i) {
    weights.markov_embed.ReadRow(place == 0 ? requests[i].lead : drafts[i].tokens.back(), row);
    backend.Upload(BytesOf(row), markov_rows[i]);
  }
  backend.Run(op::Read{RowsOfPlace(stages.stream, place, c.draft.places),
                       RowsOfPlace(stages.reading, place, c.draft.places),
                       features.Columns(0, c.hidden)});
  backend.Run(op::Product{weights.markov_head, 1, false, markov_rows, w.logits});
  backend.Run(op::Product{weights.confidence, 1, false, features, w.confidence});

  std::vector<float> terms(features.count * c.vocab);
  std::vector<float> confidence(features.count);
  backend.Download(w.logits.data, WritableBytesOf(terms));
  backend.Download(w.confidence.data, WritableBytesOf(confidence));
  for (int64_t i = 0; i < features.count; ++i) {
    const std::span logits = std::span(drafts[i].logits).subspan(place * c.vocab, c.vocab);
    std::transform(logits.begin(), logits.end(), &terms[i * c.vocab], logits.begin(),
                   std::plus<>());
    drafts[i].tokens.push_back(
        Guess(logits, requests[i].sampling, requests[i].state->position() + 1 + place));
    drafts[i].confidence.push_back(Sigmoid(confidence[i]));
  }
}

}  // namespace

std::vector<Draft> MakeDrafts(Runtime& runtime, std::span<const DraftRequest> requests) {
  const Config& c = runtime.config;
  for (const DraftRequest& request : requests) {
    request.state->DemandWhole();
    CheckDraft(c, request.state->position(), request.lead);
  }
  std::vector<Draft> drafts(requests.size());
  for (std::span rest(drafts); !rest.empty();) {
    DraftStages& stages = runtime.draft_stages.value();
    const int64_t count = std::min<int64_t>(std::ssize(rest), stages.most_sequences);
    const std::span some = requests.last(rest.size()).first(count);
    const std::scoped_lock lock(runtime.turn);
    RunStages(runtime, stages, some);
    for (int64_t i = 0; i < count; ++i) {
      rest[i].logits.resize(c.draft.places * c.vocab);
      runtime.backend->Download(stages.workspace.logits[i * c.draft.places],
                                WritableBytesOf(rest[i].logits));
    }
    runtime.workspace.Fit(count, count);
    for (int64_t place = 0; place < c.draft.places; ++place)
      GuessPlace(runtime, stages.workspace, some, place, rest);
    rest = rest.subspan(count);
  }
  return drafts;
}

}  // namespace lockstep
