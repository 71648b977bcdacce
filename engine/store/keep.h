// Adds to the store.
#ifndef LOCKSTEP_ENGINE_STORE_KEEP_H_
#define LOCKSTEP_ENGINE_STORE_KEEP_H_

#include "engine/store.h"
#include "engine/store/index.h"

namespace lockstep {

// Stores an anchor, or a prompt's end, at the state's position, with those pages before it that the
// store lacks. Only then does it evict, so a write that fails costs nothing that was stored. If it
// throws an InputError, it has taken back what it wrote.
// Returns whether it had to take the lock.
bool KeepEntry(const StoreFolder& folder, StoreIndex& index, std::mutex& index_mutex,
               const PrefixRequest& request, EntryKind kind, const LiveState& state,
               double wait_seconds);

}  // namespace lockstep

#endif  // LOCKSTEP_ENGINE_STORE_KEEP_H_
