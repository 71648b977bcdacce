#include "harness/protocol/worker.h"

#include "cli/command.h"
#include "faults/faults.h"
#include "harness/subject/provenance.h"

namespace lockstep::cli {

Action WorkerCommand(CLI::App& app) {
  const auto model = std::make_shared<ModelFlags>();
  const auto subject = std::make_shared<SubjectFlags>();
  model->AddRevision(app);
  subject->Add(app);
  const auto fault = std::make_shared<std::string>();
  app.add_option("--fault", *fault, "Plant this fault, and do not promise 'invariant'")
      ->excludes("--impl", "--numerics");
  const auto slowdown = std::make_shared<double>();
  app.add_option("--slowdown", *slowdown, "Lose this many percent of the speed, to try a gate")
      ->check(CLI::Range(0.0, 90.0));

  return [model, subject, fault, slowdown](const Knobs& knobs) {
    const bool engine = !subject->IsReference();
    const bool exact = !engine || knobs.exact();
    const auto work = engine ? std::make_shared<WorkCounts>() : nullptr;
    const SubjectMaker make_engine = EngineWithFault(*fault, work);
    Serve(stdin, stdout, [&](const std::string& folder) {
      const Model opened = OpenModel(folder, ParseRevision(model->revision), knobs);
      return WorkerEngine{
          .name = engine ? "lockstep" : "lockstep reference",
          .model = opened,
          .subject = engine ? make_engine(opened, knobs) : subject->Make(opened, knobs),
          .snapshots = subject->numerics != "float",
          .prompts = engine,
          .invariant = fault->empty() && exact,
          .work = work,
          .isa = engine ? IsaOf(knobs) : "",
          .threads = engine ? ThreadsOf(knobs) : 1,
          .slowdown = *slowdown / 100,
          .exact = exact,
          // Neither a fault in the measuring nor a slowdown would reach a generation.
          .generates =
              engine && (fault->empty() || !FindFault(*fault)->inflates_speed) && *slowdown == 0};
    });
    return Verdict::kPass;
  };
}

}  // namespace lockstep::cli
