#include "cli/front.h"

#include <unistd.h>

#include "base/units.h"
#include "faults/faults.h"
#include "harness/protocol/worker.h"
#include "model/presets.h"

namespace lockstep::cli {
namespace {

// The wheel's command names its own, and scripts/lockstep keeps one beside the program.
std::string UsualPython() {
  if (const char* const named = std::getenv("LOCKSTEP_PYTHON")) return named;
  const Path beside = ThisProgram().parent_path() / "venv/bin/python";
  std::error_code absent;
  return exists(beside, absent) ? beside.string() : "python3";
}

}  // namespace

void FrontFlags::Add(CLI::App& app) {
  model.AddModel(app);
  model.AddRevision(app);
  app.add_option("--tokenizer", model.tokenizer,
                 "A tokenizer.json; by default the model's, and for a preset the released one");
  app.add_flag("--thinking", thinking, "Think before answering, unless a request says otherwise");
  app.add_option("--engine", engine, "A shell command that starts another engine with 'generate'");
  app.add_option("--python", python, "The Python for the front end; by default python3");
}

void FrontFlags::Become(const char* command, const Json& settings) const {
  EngineWithFault(fault);  // It refuses an unknown name.
  const bool preset = IsPreset(model.model);
  const Path folder = preset ? Path(model.model) : absolute(ModelFolder(model.model, ""));
  const std::string worker = fmt::format("exec {} {}", ShellWord(ThisProgram().string()),
                                         WorkerArguments(ParseRevision(model.revision), fault));
  const Json setup = {{"program", ThisProgram()},
                      {"engine", engine.empty() ? worker : engine},
                      {"model", folder},
                      {"preset", preset},
                      {"tokenizer", model.tokenizer},
                      {"thinking", thinking}};
  // Arguments have a small limit, and anybody could read a key among them.
  const std::string text = DumpJson({{"setup", setup}, {"settings", settings}});
  const int file = OpenNamelessFile();
  if (file < 0 || pwrite(file, text.data(), text.size(), 0) != std::ssize(text))
    RefuseWithErrno("the front end's settings", "write");
  const std::string program = python.empty() ? UsualPython() : python;
  const Path script = Shipped("python") / "lockstep/chat/launch.py";
  execlp(program.c_str(), program.c_str(), "-B", script.c_str(), command,
         std::to_string(file).c_str(), nullptr);
  RefuseWithErrno(program, "run it (see --python)");
}

}  // namespace lockstep::cli
