// The two releases of the vendor's code. They share a config.json.
#ifndef LOCKSTEP_MODEL_REVISION_H_
#define LOCKSTEP_MODEL_REVISION_H_

#include <string_view>

#include "base/error.h"

namespace lockstep {

// Snapshots store these numbers.
enum class Revision {
  k1017 = 0,
  kOriginal = 1,  // Does not quantise the input of wo_a.
};

constexpr std::string_view Name(Revision revision) {
  return revision == Revision::k1017 ? "1017" : "original";
}

inline Revision ParseRevision(std::string_view name) {
  for (const Revision revision : {Revision::k1017, Revision::kOriginal}) {
    if (name == Name(revision)) return revision;
  }
  Refuse("the revision must be 1017 or original, not '{}'", Excerpt(name));
}

}  // namespace lockstep

#endif  // LOCKSTEP_MODEL_REVISION_H_
