// For back ends, and for the reports on them.
#ifndef LOCKSTEP_BASE_DEVICE_LIMITS_H_
#define LOCKSTEP_BASE_DEVICE_LIMITS_H_

#include <cstdint>
#include <string>

namespace lockstep {

// What a GPU can do at best, from its clocks and its counts of units.
struct DeviceLimits {
  std::string name;
  int64_t multiprocessors = 0;
  double bytes_per_second = 0;
  double float_macs_per_second = 0;
  double byte_macs_per_second = 0;  // With dp4a.
};

}  // namespace lockstep

#endif  // LOCKSTEP_BASE_DEVICE_LIMITS_H_
