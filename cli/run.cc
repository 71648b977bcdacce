#include <algorithm>
#include <cmath>

#include "base/units.h"
#include "cli/command.h"
#include "golden/trace_file.h"
#include "harness/traces/record.h"

namespace lockstep::cli {
namespace {

struct RunFlags {
  ModelFlags model;
  SubjectFlags subject;
  EngineFlags engine;
  std::string tokens, out, block;
  bool taps = false;
};

bool HoldsNan(const Trace& trace) {
  return std::ranges::any_of(trace.datasets.at("logits").words,
                             [](uint32_t word) { return std::isnan(std::bit_cast<float>(word)); });
}

}  // namespace

Action RunCommand(CLI::App& app) {
  const auto flags = std::make_shared<RunFlags>();
  flags->model.AddModel(app);
  flags->model.AddRevision(app);
  flags->subject.Add(app);
  app.add_option("--tokens", flags->tokens, "A file of token ids, a trace, or - for standard input")
      ->required();
  app.add_option("--out", flags->out, "The HDF5 file to write")->required();
  app.add_option("--block", flags->block, "Tokens in each block; all in one prefill by default");
  app.add_flag("--taps", flags->taps, "Record every stage of every layer, not only the logits");

  flags->engine.Add(app)->excludes("--impl", "--numerics", "--taps");
  return [flags](const Knobs& knobs) {
    const int64_t block = flags->block.empty() ? kMaxContext : ParseCount(flags->block, "--block");
    const Model model = flags->model.Open(knobs);

    const std::vector<int32_t> tokens = ReadTokens(flags->tokens, model.config());
    std::error_code absent;
    if (std::filesystem::equivalent(flags->tokens, flags->out, absent)) {
      Refuse("{}: --out would overwrite the tokens", flags->out);
    }
    DemandWritable(flags->out);
    Trace trace;
    if (const auto launcher = flags->engine.MakeLauncher("")) {
      const auto fail = [&](std::string_view cause) {
        fmt::print("FAIL: the engine: {}\n{}", cause, launcher->log.End());
        return Verdict::kFail;
      };
      try {
        RemoteSubject subject(*launcher, *model.checkpoint);
        trace = RecordTrace(model, subject, tokens, block, false);
        trace.attributes["impl"] = subject.name();
      } catch (const EngineBroke& broke) {
        return fail(broke.what());
      } catch (const EngineRefused& refusal) {
        return fail(fmt::format("it refused: {}", refusal.what()));
      }
      if (HoldsNan(trace)) {
        WriteTrace(trace, flags->out);
        return fail("its logits hold a NaN");
      }
    } else {
      trace = RecordTrace(model, *flags->subject.Make(model, knobs), tokens, block, flags->taps);
      trace.attributes["impl"] = flags->subject.IsReference() ? "reference" : "engine";
      trace.attributes["numerics"] = flags->subject.numerics;
      if (!flags->subject.IsReference() && !knobs.exact()) trace.attributes["gemm"] = knobs.gemm;
    }
    WriteTrace(trace, flags->out);
    fmt::print("{}: {}, {} datasets\n", flags->out, WithNoun(std::ssize(tokens), "token"),
               trace.datasets.size());
    if (HoldsNan(trace)) {
      fmt::print(stderr, "lockstep: warning: the logits hold a NaN; are the weights intact?\n");
    }
    return Verdict::kPass;
  };
}

}  // namespace lockstep::cli
