#include "reports/provenance.h"

#include "base/units.h"

namespace lockstep {

std::vector<std::pair<std::string, std::string>> Provenance::Facts() const {
  std::string settings;
  for (const auto& [name, value] : knobs)
    settings += (settings.empty() ? "" : " ") + name + "=" + ShellWord(value);
  return {{"command", command},
          {"commit", commit},
          {"cpu", cpu},
          {"isa", isa.empty() ? "not told" : isa},
          {"threads", threads == 0 ? "not told" : std::to_string(threads)},
          {"ranks", std::to_string(ranks)},
          {"model", model},
          {"revision", revision},
          {"seed", std::to_string(seed)},
          {"knobs", settings}};
}

}  // namespace lockstep
