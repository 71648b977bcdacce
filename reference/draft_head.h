// The draft head: the context rows that each position adds, and a draft.

#ifndef LOCKSTEP_REFERENCE_DRAFT_HEAD_H_
#define LOCKSTEP_REFERENCE_DRAFT_HEAD_H_

#include <vector>

#include "model/draft.h"
#include "reference/position.h"

namespace lockstep::reference {

template <typename Real>
class DraftHead {
 public:
  using B = Blocks<Real>;
  using Vec = std::vector<Real>;

  DraftHead(const Checkpoint& checkpoint, Revision revision, const State& start)
      : c_(checkpoint.config()),
        w_(checkpoint.draft_weights()),
        stages_{StageConfig(c_), w_.stages, checkpoint.engram(), revision} {
    const int64_t rows = DraftRowCount(c_, start.position, std::ssize(start.draft_rows));
    auto next = start.draft_rows.begin();
    for (const Piece& piece : DraftPieces(c_, start.position, rows)) {
      context_.emplace_back(piece, std::vector(next, next + piece.bytes()));
      next += piece.bytes();
    }
  }

  void AddContextRows(int64_t position, const Vec& main) {
    const Vec x = B::Norm(w_.main_norm, B::Lin(w_.main_proj, main), c_.norm_eps);
    Past<Real> none;
    Position<Real> at(stages_, none, position, 0, nullptr);
    for (int64_t s = 0; s < c_.draft.stages; ++s) context_[s].Append(at.RowOfStage(s, x));
  }

  void ForgetFrom(int64_t position) {
    for (History<Real>& rows : context_) rows.ForgetFrom(position);
  }

  // As State::draft_rows.
  std::vector<uint8_t> StoredAt(int64_t position) const {
    std::vector<uint8_t> bytes;
    for (const Piece& piece : DraftPieces(c_, position, position - context_.front().first()))
      std::ranges::copy(context_[piece.layer].Stored(piece), std::back_inserter(bytes));
    return bytes;
  }

  // The greedy draft after `position` tokens and the lead.
  Draft DraftAt(int64_t position, int32_t lead) const {
    Draft draft;
    int32_t y = lead;
    for (const Vec& u : Places(position, lead)) {
      const Vec e = B::Row(w_.markov_embed, y);
      Vec logits = B::Times(w_.stages.head, B::Norm(w_.stages.norm, u, c_.norm_eps));
      AddScaled(1, B::Times(w_.markov_head, e), logits);
      Vec features = u;
      B::Append(features, e);
      y = static_cast<int32_t>(std::ranges::max_element(logits) - logits.begin());
      draft.tokens.push_back(y);
      draft.confidence.push_back(static_cast<float>(Sigmoid(B::Times(w_.confidence, features)[0])));
      draft.logits.insert(draft.logits.end(), logits.begin(), logits.end());
    }
    return draft;
  }

 private:
  // What is read from the stream of each place, after the last stage.
  std::vector<Vec> Places(int64_t position, int32_t lead) const {
    Past<Real> none;
    std::vector<Position<Real>> places;
    places.reserve(c_.draft.places);
    for (int64_t i = 0; i < c_.draft.places; ++i)
      places.emplace_back(stages_, none, position + i, i == 0 ? lead : c_.draft.noise_token,
                          nullptr);
    for (int64_t s = 0; s < c_.draft.stages; ++s) {
      std::vector<Vec> rows;
      for (int64_t t = std::max(context_[s].first(), position - c_.window); t < position; ++t)
        rows.push_back(context_[s][t]);
      for (Position<Real>& place : places)
        rows.push_back(B::Q8(place.RowOfStage(s, place.InputOfStage(s))));
      for (Position<Real>& place : places) place.RunStage(s, rows);
    }
    std::vector<Vec> read(places.size());
    std::ranges::transform(places, read.begin(), &Position<Real>::Read);
    return read;
  }

  const Config& c_;
  const DraftWeights& w_;
  Model stages_;
  std::vector<History<Real>> context_;  // By stage.
};

}  // namespace lockstep::reference

#endif  // LOCKSTEP_REFERENCE_DRAFT_HEAD_H_
