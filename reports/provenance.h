// What every report records of the run that it comes from.
#ifndef LOCKSTEP_REPORTS_PROVENANCE_H_
#define LOCKSTEP_REPORTS_PROVENANCE_H_

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/system.h"

namespace lockstep {

// Of the sources that this was built from, with "-dirty" if they had been changed. Or "unknown".
std::string_view Commit();

struct Provenance {
  std::string command;
  std::string commit;
  std::string cpu;
  std::string isa;  // Empty for an external engine that does not tell.
  int64_t threads = 0;
  int64_t ranks = 1;
  std::string model;
  std::string revision;
  std::map<std::string, std::string> knobs;
  uint64_t seed = 0;
  double seconds = 0;

  // Names and values, for people.
  std::vector<std::pair<std::string, std::string>> Facts() const;
};

}  // namespace lockstep

#endif  // LOCKSTEP_REPORTS_PROVENANCE_H_
