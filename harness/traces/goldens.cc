#include "harness/traces/goldens.h"

#include "golden/compare.h"
#include "golden/trace_file.h"
#include "harness/cases/sensitivity.h"
#include "harness/subject/provenance.h"
#include "harness/traces/record.h"
#include "kernels/cpu/cpu_backend.h"

namespace lockstep {

std::set<Path> GoldenFiles(const std::vector<std::string>& paths, std::vector<std::string>& empty) {
  std::set<Path> files;
  for (const Path path : paths) {
    if (!is_directory(path)) {
      files.insert(path);
      continue;
    }
    bool found = false;
    for (const auto& entry : std::filesystem::directory_iterator(path)) {
      if (entry.path().extension() != ".h5") continue;
      files.insert(entry.path());
      found = true;
    }
    if (!found) empty.push_back(path);
  }
  return files;
}

GoldenResult VerifyGolden(const Path& path, const std::string& model, const Knobs& knobs) {
  if (!knobs.exact())
    Refuse("DSV41_GEMM is cublas, which is not exact, so it cannot match a golden");
  const Trace golden = ReadTrace(path);
  const Recipe recipe = RecipeOf(golden, model, knobs);
  std::string detail;
  const auto holds = [&](const std::string& who, Subject& subject, int64_t block) {
    const TraceDifference difference =
        CompareTraces(RecordGolden(recipe, subject, block, knobs), golden);
    if (!difference.unmatched.empty()) {
      Refuse("{}: not a golden: it has or lacks /{}", path.string(),
             Excerpt(difference.unmatched.front()));
    }
    if (!difference.datasets.empty())
      detail = fmt::format("{}: {} in the golden", who, difference.datasets.front().first);
    return difference.datasets.empty();
  };
  for (const std::string& isa :
       knobs.isa == "best" && knobs.backend == "cpu" ? AvailableIsas() : std::vector{knobs.isa}) {
    Knobs with_isa = knobs;
    with_isa.isa = isa;
    const std::string name = IsaOf(with_isa);
    const auto engine = EngineSubject(recipe.model, with_isa);
    if (!holds(name + " in one feed", *engine, kMaxContext) ||
        !holds(name + " step by step", *engine, 1))
      return {Status::kFail, detail};
    detail += name + ", ";
  }
  if (!holds("the reference", *ReferenceSubject(recipe.model, knobs, Numerics::kPublished),
             kMaxContext))
    return {Status::kFail, detail};
  if (std::string why = WhyLogitsProveNothing(recipe.model, knobs); !why.empty())
    return {Status::kUndecided, std::move(why)};
  return {Status::kPass, detail + "reference"};
}

}  // namespace lockstep
