#include "reports/provenance.h"

#include <sys/utsname.h>

#include <fstream>

#include "base/units.h"

namespace lockstep {

std::string CpuName() {
  std::ifstream info("/proc/cpuinfo");
  std::map<std::string, std::string> first;
  for (std::string line; std::getline(info, line) && !line.empty();) {
    const size_t colon = line.find(": ");
    if (colon != std::string::npos)
      first[line.substr(0, line.find_first_of("\t:"))] = line.substr(colon + 2);
  }
  // A virtual machine often gives only the brand, and Arm gives no name at all.
  if (first.contains("model name"))
    return first["model name"] + " (family " + first["cpu family"] + ", model " + first["model"] +
           ")";
  utsname system{};
  uname(&system);
  return system.machine +
         (first.contains("CPU part")
              ? " (implementer " + first["CPU implementer"] + ", part " + first["CPU part"] + ")"
              : "");
}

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
