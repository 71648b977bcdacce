// Finds and restores what the store holds along a prompt.
#ifndef LOCKSTEP_ENGINE_STORE_LOOKUP_H_
#define LOCKSTEP_ENGINE_STORE_LOOKUP_H_

#include "engine/store.h"
#include "engine/store/index.h"

namespace lockstep {

// All that an anchor needs is verified before `state` is touched. An entry that fails is logged
// and removed, so that it can be written anew, and an earlier anchor is tried. Without an anchor,
// `state` stays as it is.
PrefixMatch LookUp(const StoreFolder& folder, StoreIndex& index, const PrefixRequest& request,
                   int64_t most, LiveState& state);

// The state lies along the chain's text.
void NoteHeldPages(const Listing& listing, const Chain& chain, const LiveState& state);

}  // namespace lockstep

#endif  // LOCKSTEP_ENGINE_STORE_LOOKUP_H_
