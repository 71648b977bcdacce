#include <fmt/ranges.h>

#include "cli/command.h"
#include "engine/runtime.h"
#include "kernels/cpu/cpu_backend.h"

namespace lockstep::cli {

Action KnobsCommand(CLI::App& /*app*/) {
  return [](const Knobs& knobs) {
    MakeBackend(knobs);  // Refuses an instruction set that this CPU lacks.

    for (const Knob& knob : KnobTable()) {
      const std::string fallback = knob.Get(Knobs());
      fmt::print("{}={}\n    {} ({}; default {})\n", knob.name, knob.Get(knobs), knob.help,
                 knob.Range(),
                 knob.name == "DSV41_CACHE_DIR" ? "lockstep under $XDG_CACHE_HOME or ~/.cache"
                 : fallback.empty()             ? "none"
                                                : fallback);
    }

    fmt::print("\nThis machine: {} cores; {}\n", AvailableCores(),
               fmt::join(AvailableIsas(), ", "));
    return Verdict::kPass;
  };
}

}  // namespace lockstep::cli
