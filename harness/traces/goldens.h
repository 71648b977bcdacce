// Holds this build to goldens.
#ifndef LOCKSTEP_HARNESS_TRACES_GOLDENS_H_
#define LOCKSTEP_HARNESS_TRACES_GOLDENS_H_

#include <set>
#include <string>
#include <vector>

#include "harness/subject/subject.h"
#include "reports/verdict.h"

namespace lockstep {

// The files among `paths`, and the .h5 files in the folders among them. Folders without any are
// added to `empty`.
std::set<Path> GoldenFiles(const std::vector<std::string>& paths, std::vector<std::string>& empty);

struct GoldenResult {
  Status status;       // Undecided if it matches, but on weights where a wrong engine would too.
  std::string detail;  // What was compared with it, where the first of those differs, or why.
};

// Tries the engine on each instruction set, whole and step by step, and the reference. `model` is
// where the golden's checkpoint now is, unless empty.
GoldenResult VerifyGolden(const Path& path, const std::string& model, const Knobs& knobs);

}  // namespace lockstep

#endif  // LOCKSTEP_HARNESS_TRACES_GOLDENS_H_
