#include "suites/outside/export.h"

#include <algorithm>
#include <bit>

#include "suites/probes/expected_logits.h"

namespace lockstep {
namespace {

constexpr int kExportFormat = 1;

constexpr std::string_view kPage = R"page(# Probes for DeepSeek V4.1 Flash

`lockstep probes` wrote this folder. A probe is a list of tokens for a small checkpoint, whose logits then
show one mechanism of the model. They suit an engine's own test suite, and need neither lockstep nor its
protocol.

| path | content |
|---|---|
| `checkpoints/NAME/` | A checkpoint in the released layout. Its files may be sparse, so copy them with a tool that keeps holes. |
| `probes/NN-NAME.json` | One probe. Each relies only on those before it, so start with the first that fails. |
| `index.json` | The probes' files in order, and how the folder was written. |

A probe's file has `suite`, `name`, `checkpoint`, `tokens` and `readouts`. Feed the tokens from position 0,
in any split into prefills, blocks and decode steps. Log-probabilities will do in place of logits: subtract
the entry `zero_logit`, whose logit is always 0. A readout has these keys.

| key | meaning |
|---|---|
| `shows`, `layer` | What the logits show, and of which layer, if of one. |
| `logits` | The token ids whose logits are read. No probe reads more than 256 at a position. |
| `positions` | The positions at which they are read. A long text has only a sample. |
| `expected` | A row for each position. `null` is a value that rounding may decide either way. |
| `allowed` | For each position, the largest absolute error of a logit. |
| `gain_tolerance` | If above 0, the least-squares gain from the expected to the observed values must be this near to 1. Rounding is noise, and a bug is a bias, so this finds a scale that is 3% off. |

This function takes a probe's file and your engine's logits, with a row for each token.

```python
import json

import numpy as np


def check_probe(path, logits):
    probe = json.loads(path.read_text())
    for readout in probe["readouts"]:
        rows = np.array(readout["positions"])[:, None]
        got = logits[rows, readout["logits"]] - logits[rows, probe["zero_logit"]]
        expected = np.array(readout["expected"], dtype=float)
        decided = ~np.isnan(expected)
        allowed = np.array(readout["allowed"])[:, None]
        got, expected = (got / allowed)[decided], (expected / allowed)[decided]
        name = f"{probe['name']}: {readout['shows']}, layer {readout['layer']}"
        assert np.all(np.abs(got - expected) <= 1), name
        if readout["gain_tolerance"]:
            gain = got @ expected / (expected @ expected)
            assert abs(gain - 1) <= readout["gain_tolerance"], f"{name}: a gain of {gain:.3f}"
```

`lockstep check --engine` runs the same probes, and does more: it restores snapshots, tries the prefix
cache, compares the engine with itself, and names the mechanism that is wrong.
)page";

bool IsExported(const Probe& probe) {
  const std::array of_state = {Schedules::kPrompts, Schedules::kPromptsAndRestart,
                               Schedules::kRestart, Schedules::kRings};
  return probe.schedules < Schedules::kShortBatches &&
         std::ranges::count(of_state, probe.schedules) == 0 && !probe.groups.front().fails_together;
}

bool IsInSample(int64_t position, const Probe& probe) {
  const auto power = static_cast<int64_t>(std::bit_floor<uint64_t>(position + 16));
  return probe.length <= 4096 || position < 256 || position < power + 48 ||
         std::abs(position - probe.focus) < 64 || position >= probe.length - 16 ||
         position % (probe.length / 512 | 1) == 0;
}

// Six digits, in place of the seventeen of a float that was widened.
double Shortened(double value) { return std::stod(fmt::format("{:.6g}", value)); }

Json ReadoutJson(const Probe& probe, const Text& text, const Readout& readout,
                 const ExpectedLogits& expected) {
  Json json = {{"shows", readout.shows},
               {"layer", readout.layer == kNone ? Json() : Json(readout.layer)}};
  for (int64_t i = 0; i < readout.count; ++i) json["logits"].push_back(readout.Logit(i));
  for (const ExpectedLogits::Row& row : expected.Rows(readout, 0, probe.length)) {
    if (!IsInSample(row.position, probe)) continue;
    json["positions"].push_back(row.position);
    json["allowed"].push_back(Shortened(row.allowed));
    Json& values = json["expected"].emplace_back();
    for (int64_t i = 0; i < readout.count; ++i) {
      const bool decided = !readout.decided || readout.decided(text, row.position, i);
      values.push_back(decided ? Json(Shortened(row.values[i])) : Json());
    }
  }
  json["gain_tolerance"] =
      std::ssize(json["positions"]) >= readout.gain_rows ? readout.gain_tolerance : 0;
  return json;
}

Json ProbeJson(const CaseGroup& group, const Probe& probe, const Model& model,
               const OutsideSettings& settings) {
  const Text text = probe.text(settings.seed);
  const ExpectedLogits expected(probe, text, probe.length, *EngineSubject(model, settings.knobs),
                                model.config().vocab);
  Json json = {{"suite", probe.suite},
               {"name", probe.name},
               {"checkpoint", "checkpoints/" + group.checkpoint->name},
               {"tokens", text},
               {"zero_logit", probe.zero_logit}};
  for (const ReadoutGroup& readouts : probe.groups) {
    for (const Readout& readout : readouts.readouts) {
      if (readout.control) continue;
      Json entry = ReadoutJson(probe, text, readout, expected);
      if (!entry["positions"].empty()) json["readouts"].push_back(std::move(entry));
    }
  }
  return json;
}

}  // namespace

int64_t ExportProbes(const OutsideSettings& settings, const Path& folder,
                     const std::function<void(const std::string&)>& say) {
  MakeFolder(folder / "probes");
  Json files;
  std::optional<ScratchFolder> scratch;
  Model model;
  for (const CaseGroup& group : OutsideGroups(settings)) {
    if (!group.probe || !IsExported(*group.probe)) continue;
    const TestCheckpoint& checkpoint = *group.checkpoint;
    if (checkpoint.name != model.name) {
      say(fmt::format("writing the checkpoint '{}', and the expected logits of its probes",
                      checkpoint.name));
      const Path own = folder / "checkpoints" / checkpoint.name;
      if (!exists(own)) checkpoint.Write(own);
      model = checkpoint.ForExpectedLogits(own, scratch.emplace().path(),
                                           settings.model.model.revision);
    }
    std::string stem = group.name;
    std::erase(stem, '\'');
    std::ranges::replace(stem, ' ', '-');
    const std::string file = fmt::format("probes/{:02}-{}.json", files.size() + 1, stem);
    WriteFile(folder / file, DumpJson(ProbeJson(group, *group.probe, model, settings)) + "\n");
    files.push_back(file);
  }
  WriteFile(folder / "README.md", kPage);
  const Json index = {{"format", kExportFormat},
                      {"probe_version", kProbeVersion},
                      {"model", settings.model.model.name},
                      {"weights", settings.bfloat16 ? "bfloat16" : "released"},
                      {"engram", settings.engram},
                      {"seed", settings.seed},
                      {"probes", files}};
  WriteFile(folder / "index.json", DumpJson(index, 2) + "\n");
  return std::ssize(files);
}

}  // namespace lockstep
