#include "harness/diagnosis/diagnose.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/stopwatch.h"
#include "harness/cases/step_text.h"
#include "harness/diagnosis/repro_file.h"
#include "harness/diagnosis/shrink.h"
#include "model/presets.h"

namespace lockstep {

Case Diagnoser::Diagnose(const Case& c, const std::string& file_stem, double seconds,
                         CaseResult& failure) {
  const Stopwatch stopwatch;
  // Each try at a hang would take the whole timeout.
  if (failure.failure == FailureKind::kHang) seconds = 0;
  std::optional<CaseResult> last;
  const auto fails = [&](const Case& trial) {
    const double left = seconds - stopwatch.seconds();
    if (left <= 0) return false;
    const CaseResult result = replayer_.Run(trial, false, left);
    // A mismatch must not slip into a crash or a refusal, which would be another bug, nor back.
    if (result.status != Status::kFail ||
        result.location.tensor.empty() != failure.location.tensor.empty())
      return false;
    last = result;
    return true;
  };
  Case small = Shrink(c, replayer_.ModelOf(c).config(), fails);
  if (seconds > 0) {
    const CaseResult located = replayer_.Run(small, true, seconds);
    if (located.status == Status::kFail) last = located;
    if (located.status == Status::kPass)
      failure.detail += " (on their own, its steps pass: it needs the long prefill, or chance)";
  }
  if (last) {
    failure.smallest = CaseText(small);
    failure.smallest_feeds = small.Feeds();
    failure.smallest_detail = last->detail;
    failure.location = last->location;
  }
  if (folder_.empty()) return small;
  failure.repro = WriteRepro(
      folder_, file_stem,
      {PortableName(model_), model_.revision, fault_, small, last.value_or(failure).detail});
  return small;
}

std::string CaseText(const Case& c) {
  constexpr size_t kMostStepsShown = 12;
  std::vector<std::string> parts;
  size_t shown = 0;
  while (shown < std::min(c.steps.size(), kMostStepsShown)) {
    std::vector<std::string> entries;
    for (const Step& step : c.BatchAt(shown)) entries.push_back(StepText(step, c.stream));
    shown += entries.size();
    parts.push_back(entries.size() == 1 ? entries[0]
                                        : fmt::format("a batch of [{}]", fmt::join(entries, ", ")));
  }
  if (c.steps.size() > shown) parts.push_back(fmt::format("{} more steps", c.steps.size() - shown));
  std::string text = fmt::format("{}", fmt::join(parts, "; "));
  std::string_view lead = ", with";
  for (const Knob& knob : KnobTable()) {
    if (!IsReplayed(knob) || knob.Get(c.knobs) == knob.Get(Knobs())) continue;
    text += fmt::format("{} {}={}", std::exchange(lead, ""), knob.name, knob.Get(c.knobs));
  }
  return text;
}

}  // namespace lockstep
