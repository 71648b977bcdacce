// The slow truth: one position at a time, with no blocks or rings.
#ifndef LOCKSTEP_REFERENCE_REFERENCE_H_
#define LOCKSTEP_REFERENCE_REFERENCE_H_

#include <memory>
#include <vector>

#include "model/checkpoint.h"
#include "model/draft.h"
#include "model/revision.h"
#include "model/state.h"
#include "model/tap.h"

namespace lockstep {

enum class Numerics {
  kPublished,  // float32 with every rounding and quantiser: what the engine must equal.
  kFloat,      // float64 with none of them.
};

class Reference {
 public:
  // Goes on from `start`. The checkpoint must outlive the reference.
  static std::unique_ptr<Reference> Make(const Checkpoint& checkpoint, Revision revision,
                                         Numerics numerics, State start);
  virtual ~Reference() = default;

  virtual int64_t position() const = 0;
  // The logits after one more token.
  virtual std::vector<float> Step(int32_t token, Tap* tap) = 0;

  // These three take any position from the start to the present.

  // Needs published numerics.
  virtual State StateAt(int64_t position) const = 0;
  // The greedy draft after that many tokens and the lead.
  virtual Draft DraftAt(int64_t position, int32_t lead) const = 0;
  // Forgets all later tokens.
  virtual void GoBackTo(int64_t position) = 0;
};

}  // namespace lockstep

#endif  // LOCKSTEP_REFERENCE_REFERENCE_H_
