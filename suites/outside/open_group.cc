#include "suites/outside/open_group.h"

#include "base/digest.h"
#include "harness/subject/shortage.h"
#include "suites/probes/design.h"

namespace lockstep {
namespace {

// A group's folder keeps its name from run to run, so that an engine can cache a conversion of it.
Path FolderOf(const CaseGroup& group, const OutsideSettings& settings) {
  const std::string key = fmt::format("{} {} {}", kProbeVersion, group.name,
                                      DumpJson(ShapeAtWidthsOf(settings.model.config())));
  return Path(settings.knobs.cache_dir) / "probes" /
         fmt::format("{}-{:.12}", group.suite, Hex(Hasher().Add(BytesOf(key)).Finish()));
}

}  // namespace

void SetEngineKnobs(Launcher& launcher, const OutsideSettings& settings) {
  launcher.environment.emplace("DSV41_EP_PREALLOC_TOKENS",
                               std::to_string(std::min(settings.context, kPortCapacity)));
  launcher.environment["DSV41_PREFIX_CACHE_DIR"] = launcher.scratch.path() / "store";
  MakeFolder(launcher.scratch.path() / "store");
}

OpenGroup::OpenGroup(Launcher& launcher, const CaseGroup& group, const OutsideSettings& settings)
    : OpenGroup(launcher, group.model(FolderOf(group, settings)), nullptr) {
  comparison_ = group.comparison(model_);
}

OpenGroup::OpenGroup(Launcher& launcher, Model model, std::unique_ptr<Comparison> comparison)
    : launcher_(launcher),
      model_(std::move(model)),
      comparison_(std::move(comparison)),
      engine_{launcher.log} {}

std::optional<CaseResult> OpenGroup::Start(const Case& first) {
  try {
    engine_.subject = std::make_unique<RemoteSubject>(launcher_, *model_.checkpoint);
    return std::nullopt;
  } catch (const ResourceError& error) {
    return Undecided(first, ShortageText(error));
  } catch (const EngineRefused& refusal) {
    return Undecided(first,
                     fmt::format("the engine does not open the checkpoint: {}", refusal.what()));
  } catch (const EngineBroke& broke) {
    CaseResult result = Failed(first, fmt::format("at open: {}", broke.what()));
    result.failure =
        broke.how == EngineBroke::How::kHung ? FailureKind::kHang : FailureKind::kCrash;
    result.log_end = launcher_.log.End();
    return result;
  }
}

CaseResult OpenGroup::Run(const Case& c, const GoOn& go_on) {
  const SubjectMaker start = [this](const Model& model, const Knobs& /*knobs*/) {
    return std::make_unique<RemoteSubject>(launcher_, *model.checkpoint);
  };
  const Stopwatch stopwatch;
  CaseResult result =
      RunCase({model_, start, launcher_.scratch.path(), go_on, &engine_}, c, *comparison_);
  result.seconds = stopwatch.seconds();
  return result;
}

}  // namespace lockstep
