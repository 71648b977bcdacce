#include "faults/faults.h"

#include <algorithm>

#include "base/error.h"

namespace lockstep {

const std::vector<Fault>& AllFaults() {
  static const std::vector<Fault> faults = [] {
    std::vector<Fault> all;
    for (const auto& some : {PlanFaults(), BackendFaults(), StoreFaults(), GraphFaults(),
                             ShardFaults(), BatchFaults(), RollbackFaults(), BenchFaults()})
      all.insert(all.end(), some.begin(), some.end());
    std::ranges::sort(all, {}, &Fault::name);
    return all;
  }();
  return faults;
}

const Fault* FindFault(std::string_view name) {
  const auto found = std::ranges::find(AllFaults(), name, &Fault::name);
  return found == AllFaults().end() ? nullptr : &*found;
}

SubjectMaker EngineWithFault(std::string_view name, const std::shared_ptr<WorkCounts>& work) {
  const Fault* const fault = FindFault(name);
  if (fault == nullptr && !name.empty())
    Refuse("'{}' is not a fault that can be planted here; 'lockstep faults --list' names them",
           Excerpt(name));
  return [fault, work](const Model& model, const Knobs& knobs) {
    const Seams seams = fault == nullptr ? Seams() : fault->seams(model.config(), knobs);
    auto engine = EngineSubject(model, knobs, work ? Counting(seams, work) : seams);
    return fault == nullptr ? std::move(engine) : fault->subject(std::move(engine));
  };
}

}  // namespace lockstep
