#include "suites/worker.h"

#include "cli/command.h"
#include "suites/faults/faults.h"

namespace lockstep::cli {

Action WorkerCommand(CLI::App& app) {
  const auto model = std::make_shared<ModelFlags>();
  const auto subject = std::make_shared<SubjectFlags>();
  model->AddRevision(app);
  subject->Add(app);
  const auto fault = std::make_shared<std::string>();
  app.add_option("--fault", *fault, "Plant this fault, and do not promise 'invariant'")
      ->excludes("--impl", "--numerics");

  return [model, subject, fault](const Knobs& knobs) {
    const std::string name = subject->IsReference() ? "lockstep reference" : "lockstep";
    const SubjectMaker faulty = EngineWithFault(*fault);
    Serve(stdin, stdout, [&](const std::string& folder) {
      const Model opened = OpenModel(folder, ParseRevision(model->revision), knobs);
      return Served{name,
                    opened,
                    fault->empty() ? subject->Make(opened, knobs) : faulty(opened, knobs),
                    subject->numerics != "float",
                    !subject->IsReference(),
                    fault->empty()};
    });
    return Verdict::kPass;
  };
}

}  // namespace lockstep::cli
