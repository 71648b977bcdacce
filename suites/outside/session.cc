#include "suites/outside/session.h"

#include "harness/subject/shortage.h"
#include "suites/outside/cases.h"

namespace lockstep {

void SetEngineKnobs(Launcher& launcher, const OutsideSettings& settings) {
  launcher.environment.emplace("DSV41_EP_PREALLOC_TOKENS",
                               std::to_string(std::min(settings.context, kPortCapacity)));
  launcher.environment["DSV41_PREFIX_CACHE_DIR"] = launcher.scratch.path() / "store";
  MakeFolder(launcher.scratch.path() / "store");
}

std::optional<CaseResult> EngineSession::Open(const TestCheckpoint& checkpoint,
                                              const OutsideSettings& settings,
                                              const SlotLimits& limits, const Case& first) {
  const Path folder = checkpoint.Cached(settings.knobs.cache_dir);
  if (folder == folder_ && engine_.subject && limits_.Max(limits) == limits_) return std::nullopt;
  limits_ = limits;
  refused_ = false;
  // It is given back only if it has opened the checkpoint.
  std::unique_ptr<RemoteSubject> running(static_cast<RemoteSubject*>(engine_.subject.release()));
  if (running && !running->can().contains("reopen")) running.reset();
  if (folder != folder_) {
    folder_.clear();
    model_ = checkpoint.ForExpectedLogits(folder, scratch_.emplace(launcher_.scratch.path()).path(),
                                          settings.model.model.revision);
    folder_ = folder;
  }
  try {
    if (running) running->Open(folder, model_.config(), limits);
    engine_.subject =
        running ? std::move(running)
                : std::make_unique<RemoteSubject>(launcher_, folder, model_.config(), limits);
    return std::nullopt;
  } catch (const ResourceError& error) {
    return Undecided(first, ShortageText(error));
  } catch (const EngineRefused& refusal) {
    refused_ = true;
    return Undecided(first,
                     fmt::format("the engine does not open the checkpoint: {}", refusal.what()));
  } catch (const EngineBroke& broke) {
    // A shell reports a signal as a status above 128.
    refused_ = broke.how == EngineBroke::How::kEnded && broke.signal == 0 && broke.status <= 128;
    CaseResult result = Failed(first, fmt::format("at open: {}", broke.what()));
    result.failure =
        broke.how == EngineBroke::How::kHung ? FailureKind::kHang : FailureKind::kCrash;
    result.log_end = launcher_.log.End();
    return result;
  }
}

CaseResult EngineSession::Run(const Case& c, Comparison& comparison, const GoOn& go_on) {
  const SubjectMaker start = [this](const Model& model, const Knobs& /*knobs*/) {
    return std::make_unique<RemoteSubject>(launcher_, folder_, model.config(), limits_);
  };
  const Stopwatch stopwatch;
  CaseResult result =
      RunCase({model_, start, launcher_.scratch.path(), go_on, &engine_}, c, comparison);
  result.seconds = stopwatch.seconds();
  return result;
}

}  // namespace lockstep
