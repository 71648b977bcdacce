// A case as a small JSON file that replays it on another machine. See docs/formats.md.
#ifndef LOCKSTEP_HARNESS_DIAGNOSIS_REPRO_FILE_H_
#define LOCKSTEP_HARNESS_DIAGNOSIS_REPRO_FILE_H_

#include <string>

#include "base/files.h"
#include "harness/cases/case.h"

namespace lockstep {

inline constexpr int64_t kMaxReproBytes = int64_t{16} << 20;

struct Repro {
  std::string model;  // A preset or a folder. Unused if the case brings its own.
  Revision revision = Revision::k1017;
  std::string fault;  // Planted in the engine, unless empty.
  Case c;
  std::string found;  // For the reader: how it failed.
  // The rest is of the check that a probe was made for.
  int64_t context = 32768;
  int probe_version = 1;
  bool without_engram = false;
  bool bfloat16 = false;
  bool full_far = false;
};

// Of the knobs it keeps only those that are not at their defaults, and no folder.
std::string ReproText(const Repro& repro);

// The knobs that the file does not give are at their defaults.
Repro ParseRepro(std::string_view text, const std::string& source);

// Writes repro-STEM.json into `folder` or, if another file has that name, repro-STEM-2.json and so
// on. Returns the path.
Path WriteRepro(const Path& folder, const std::string& stem, const Repro& repro);
// Whether the file is a repro file, laid out as lockstep writes them.
bool LooksGenerated(const Path& path);

// Whether a repro file carries this knob.
bool IsReplayed(const Knob& knob);

}  // namespace lockstep

#endif  // LOCKSTEP_HARNESS_DIAGNOSIS_REPRO_FILE_H_
