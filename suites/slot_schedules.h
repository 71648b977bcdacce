// The steps of the suites batch, rollback and draft, for lockstep's engine and for others.

#ifndef LOCKSTEP_SUITES_SLOT_SCHEDULES_H_
#define LOCKSTEP_SUITES_SLOT_SCHEDULES_H_

#include <functional>
#include <string>
#include <vector>

#include "harness/cases/case_builder.h"

namespace lockstep {

// The most that the schedules use.
inline constexpr SlotLimits kScheduleLimits = {17, 8};

// What the schedules are fitted to.
struct ScheduleSettings {
  int64_t window;
  int64_t all_picked;  // Before this position, top-k drops no row in any layer.
  int64_t dropping;    // From this one on, it drops some in every layer with compressed rows.
  uint64_t seed;
  SlotLimits limits = kScheduleLimits;
  // Whether the engine offers that word of the protocol.
  std::function<bool(const char*)> offers = [](const char* /*word*/) { return true; };
};

struct Schedule {
  // A short one stays within two windows and a half. A brief one has few steps.
  enum Size { kBrief, kShort, kLong };

  std::string row;  // In the table.
  std::string name;
  Size size;
  std::vector<const char*> needs;  // Words of the protocol.
  std::function<void(CaseBuilder&)> write;
};

// Those with batches of blocks are there only for an engine that offers 'ragged'.
std::vector<Schedule> BatchSchedules(const ScheduleSettings& settings);
std::vector<Schedule> RollbackSchedules(const ScheduleSettings& settings);
std::vector<Schedule> DraftSchedules(const ScheduleSettings& settings);

}  // namespace lockstep

#endif  // LOCKSTEP_SUITES_SLOT_SCHEDULES_H_
