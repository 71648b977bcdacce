// Checking and cleaning the store, whatever models wrote it.
#ifndef LOCKSTEP_ENGINE_STORE_UPKEEP_H_
#define LOCKSTEP_ENGINE_STORE_UPKEEP_H_

#include <string>
#include <vector>

#include "engine/store/folder.h"

namespace lockstep {

struct Damage {
  EntryName name;
  std::string cause;  // Names the file.
};

// The entries that cannot be used as they are. It reads every byte.
std::vector<Damage> FindDamage(const StoreFolder& folder, const Listing& listing);

// Removes the damaged entries, drafts, and pages that nothing needs. Needs the lock.
void CollectGarbage(const StoreFolder& folder, Listing& listing);

}  // namespace lockstep

#endif  // LOCKSTEP_ENGINE_STORE_UPKEEP_H_
