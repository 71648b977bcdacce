// The parsers that lockstep has of its own, each behind one call that takes any bytes.
#ifndef LOCKSTEP_TESTS_FUZZ_TARGETS_H_
#define LOCKSTEP_TESTS_FUZZ_TARGETS_H_

#include <functional>
#include <string>
#include <vector>

#include "base/files.h"

namespace lockstep {

struct FuzzTarget {
  std::string name;
  std::vector<std::string> seeds;  // Inputs that it takes.
  std::function<void(std::string_view)> read;

  // False if it is refused in the proper way. Any other exception is a bug.
  bool Takes(std::string_view input) const;
};

// They keep their files in `folder`.
std::vector<FuzzTarget> FuzzTargets(const Path& folder);

}  // namespace lockstep

#endif  // LOCKSTEP_TESTS_FUZZ_TARGETS_H_
