#include "harness/subject/provenance.h"

#include "engine/shards/experts.h"
#include "kernels/cpu/cpu_backend.h"

namespace lockstep {

std::string IsaOf(const Knobs& knobs) {
  if (knobs.backend != "cpu")
    return knobs.backend + (knobs.exact() ? "" : " with cuBLAS (not exact)");
  return knobs.isa == "best" ? AvailableIsas().front() : knobs.isa;
}
int64_t ThreadsOf(const Knobs& knobs) {
  return knobs.backend != "cpu" ? 1 : knobs.threads > 0 ? knobs.threads : AvailableCores();
}

void Stamp(Provenance& provenance, const Model& model, const Knobs& knobs) {
  Environment settings;
  for (const Knob& knob : KnobTable()) {
    if (knob.name != "DSV41_EP_RELAY") settings[std::string(knob.name)] = knob.Get(knobs);
  }
  Stamp(provenance, model, settings);
  provenance.isa = IsaOf(knobs);
  provenance.threads = ThreadsOf(knobs);
  provenance.ranks = RanksOf(knobs);
}

void Stamp(Provenance& provenance, const Model& model, const Environment& environment) {
  provenance.commit = Commit();
  provenance.cpu = CpuName();
  provenance.model = model.name;
  provenance.revision = Name(model.revision);
  for (const auto& [name, value] : environment) {
    if (name.starts_with("DSV41_")) provenance.knobs[name] = value;
  }
}

}  // namespace lockstep
