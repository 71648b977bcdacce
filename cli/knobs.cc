#include <fmt/format.h>

#include "cli/command.h"
#include "engine/runtime.h"
#include "kernels/cpu/cpu_backend.h"

namespace lockstep::cli {

Action KnobsCommand(CLI::App& /*app*/) {
  return [](const Knobs& knobs) {
    MakeBackend(knobs);  // Refuses an instruction set that this CPU lacks.
    std::string reserved;
    for (const Knob& knob : KnobTable()) {
      if (knob.reserved()) {
        reserved += fmt::format("{}\n    {} ({})\n", knob.name, knob.help, knob.Range());
        continue;
      }
      const std::string fallback = knob.Get(Knobs());
      fmt::print("{}={}\n    {} ({}; default {})\n", knob.name, knob.Get(knobs), knob.help,
                 knob.Range(),
                 fallback.empty() ? "lockstep under $XDG_CACHE_HOME or ~/.cache" : fallback);
    }
    fmt::print("\nAccepted, but without effect on this engine:\n{}", reserved);
    fmt::print("\nThis machine: {} cores; {}\n", AvailableCores(),
               fmt::join(AvailableIsas(), ", "));
    return Verdict::kPass;
  };
}

}  // namespace lockstep::cli
