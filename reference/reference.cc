#include "reference/reference.h"

#include <map>
#include <optional>
#include <utility>

#include "reference/draft_head.h"

namespace lockstep {
namespace {

template <typename Real>
class ReferenceIn final : public Reference {
 public:
  ReferenceIn(const Checkpoint& checkpoint, Revision revision, State start)
      : model_{checkpoint.config(), checkpoint.weights(), checkpoint.engram(), revision},
        config_(checkpoint.config()),
        start_(start.position),
        position_(start.position) {
    CheckState(config_, start.position, ViewPieces(start));
    const std::vector<Piece> pieces = StatePieces(config_, start_);
    first_token_ = pieces[0].first;
    past_.tokens = TokensOf(start.pieces[0]);
    for (size_t i = 1; i < pieces.size(); ++i) {
      past_.rows.try_emplace({pieces[i].layer, pieces[i].kind}, pieces[i],
                             std::move(start.pieces[i]));
    }
    if (config_.has_draft()) draft_head_.emplace(checkpoint, revision, start);
  }

  int64_t position() const override { return position_; }

  std::vector<float> Step(int32_t token, Tap* tap) override {
    CheckBlock(config_, position_, {&token, 1});
    past_.tokens.push_back(token);
    reference::Position here(model_, past_, position_, token, tap);
    const std::vector<Real> logits = here.Logits();
    if (draft_head_) draft_head_->AddContextRows(position_, here.main());
    ++position_;
    return {logits.begin(), logits.end()};
  }

  State StateAt(int64_t position) const override {
    LOCKSTEP_ASSERT(position >= start_ && position <= position_);
    State state{position, {}};
    for (const Piece& piece : StatePieces(config_, position)) {
      if (piece.kind == PieceKind::kTokens) {
        const Bytes bytes =
            BytesOf(std::span(past_.tokens).subspan(piece.first - first_token_, piece.rows));
        state.pieces.emplace_back(bytes.begin(), bytes.end());
      } else if (piece.rows == 0) {
        state.pieces.emplace_back();
      } else {
        state.pieces.push_back(past_.rows.at({piece.layer, piece.kind}).Stored(piece));
      }
    }
    if (draft_head_) state.draft_rows = draft_head_->StoredAt(position);
    return state;
  }

  Draft DraftAt(int64_t position, int32_t lead) const override {
    LOCKSTEP_ASSERT(position >= start_ && position <= position_);
    CheckDraft(config_, position, lead);
    return draft_head_.value().DraftAt(position, lead);
  }

  void GoBackTo(int64_t position) override {
    LOCKSTEP_ASSERT(position >= start_ && position <= position_);
    position_ = position;
    past_.tokens.resize(position - first_token_);
    for (const Piece& piece : StatePieces(config_, position)) {
      if (piece.kind != PieceKind::kTokens)
        past_.rows.at({piece.layer, piece.kind}).ForgetFrom(piece.first + piece.rows);
    }
    if (draft_head_) draft_head_->ForgetFrom(position);
  }

 private:
  reference::Model model_;
  const Config& config_;
  int64_t start_;
  int64_t position_;
  int64_t first_token_ = 0;  // The position of past_.tokens[0].
  reference::Past<Real> past_;
  std::optional<reference::DraftHead<Real>> draft_head_;
};

}  // namespace

std::unique_ptr<Reference> Reference::Make(const Checkpoint& checkpoint, Revision revision,
                                           Numerics numerics, State start) {
  if (numerics == Numerics::kFloat) {
    return std::make_unique<ReferenceIn<double>>(checkpoint, revision, std::move(start));
  }
  return std::make_unique<ReferenceIn<float>>(checkpoint, revision, std::move(start));
}

}  // namespace lockstep
