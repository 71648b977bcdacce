#include "suites/worker.h"

#include "cli/command.h"

namespace lockstep::cli {

Action WorkerCommand(CLI::App& app) {
  const auto model = std::make_shared<ModelFlags>();
  const auto subject = std::make_shared<SubjectFlags>();
  model->AddRevision(app);
  subject->Add(app);

  return [model, subject](const Knobs& knobs) {
    const std::string name = subject->IsReference() ? "lockstep reference" : "lockstep";
    Serve(stdin, stdout, [&](const std::string& folder) {
      const Model opened = OpenModel(folder, ParseRevision(model->revision), knobs);
      return Served{name, opened, subject->Make(opened, knobs), subject->numerics != "float",
                    !subject->IsReference()};
    });
    return Verdict::kPass;
  };
}

}  // namespace lockstep::cli
