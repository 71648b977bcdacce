// libFuzzer's entrance: `lockstep_fuzz --NAME CORPUS [its own flags]`. It adds the seeds to CORPUS.
#include <fmt/format.h>

#include "base/error.h"
#include "tests/fuzz/targets.h"

namespace {

lockstep::FuzzTarget& ChosenTarget() {
  static lockstep::FuzzTarget target;
  return target;
}

}  // namespace

extern "C" int LLVMFuzzerInitialize(const int* argc, char*** argv) {
  static const lockstep::ScratchFolder scratch;
  for (const lockstep::FuzzTarget& target : lockstep::FuzzTargets(scratch.path())) {
    if (*argc < 3) fmt::print("{}\n", target.name);
    if (*argc < 3 || (*argv)[1] != "--" + target.name) continue;
    ChosenTarget() = target;
    const lockstep::Path corpus = (*argv)[2];
    for (size_t i = 0; is_directory(corpus) && i < target.seeds.size(); ++i)
      lockstep::WriteFile(corpus / fmt::format("seed-{}", i), target.seeds[i]);
    return 0;
  }
  std::exit(*argc < 3 ? 0 : 2);
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  ChosenTarget().Takes({reinterpret_cast<const char*>(data), size});
  return 0;
}
