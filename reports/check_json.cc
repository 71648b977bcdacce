#include "model/json.h"
#include "model/maths.h"
#include "reports/case_json.h"
#include "reports/check_report.h"

namespace lockstep {
namespace {

constexpr int kReportVersion = 1;

std::string_view Source(bool planted) { return planted ? "planted" : "fed"; }

Json LocationJson(const Location& location) {
  Json json = {{"tensor", location.tensor}, {"got", location.got}, {"expected", location.expected}};
  for (const auto& [key, value] :
       {std::pair{"position", location.position}, std::pair{"layer", location.layer},
        std::pair{"row", location.row}, std::pair{"element", location.element}}) {
    if (value >= 0) json[key] = value;
  }
  if (!location.surroundings.empty()) json["surroundings"] = location.surroundings;
  return json;
}

}  // namespace

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CaseLabel, suite, name, block, context)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PromptCounts, length, reused, computed)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Location, tensor, position, layer, row, element, got, expected,
                                   surroundings)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CaseResult, label, start, end, planted, hung, optional,
                                   essential, probe, nearness, log_end, status, against, detail,
                                   logit_rows, states, timed_tokens, timed_seconds, peak_bytes,
                                   seconds, turns, location, smallest, smallest_feeds,
                                   smallest_detail, repro)

std::vector<uint8_t> Serialised(const CaseResult& result) { return Json::to_cbor(result); }

CaseResult Deserialised(std::span<const uint8_t> bytes) {
  return Json::from_cbor(bytes.begin(), bytes.end());
}

Json CaseJson(const CaseResult& c) {
  Json json = {{"suite", c.label.suite},
               {"name", c.label.name},
               {"block", c.label.block},
               {"context", c.label.context},
               {"state", Source(c.planted)},
               {"start", c.start},
               {"end", c.end},
               {"status", Name(c.status)}};
  if (!c.detail.empty()) json["detail"] = c.detail;
  if (!c.probe.empty()) json["probe"] = c.probe;
  if (c.status == Status::kSkip) return json;
  if (c.nearness > 0) json["nearness"] = c.nearness;
  if (!c.log_end.empty()) json["log_end"] = c.log_end;
  json["against"] = Name(c.against);
  json["logit_rows_compared"] = c.logit_rows;
  json["states_compared"] = c.states;
  json["peak_bytes"] = c.peak_bytes;
  json["seconds"] = c.seconds;
  if (!c.turns.empty()) json["prompts"] = c.turns;
  if (!c.location.tensor.empty()) json["location"] = LocationJson(c.location);
  if (!c.smallest.empty())
    json["smallest"] = {
        {"steps", c.smallest}, {"feeds", c.smallest_feeds}, {"detail", c.smallest_detail}};
  if (!c.repro.empty()) json["repro"] = c.repro;
  // No speed figure without a verdict.
  if (c.status == Status::kPass && c.timed_seconds > 0) {
    json["tok_s"] = static_cast<double>(c.timed_tokens) / c.timed_seconds;
  }
  return json;
}

std::string RenderJson(const CheckReport& report) {
  Json json = {{"version", kReportVersion},
               {"verdict", Name(report.verdict())},
               {"arithmetic", kArithmeticVersion},
               {"command", report.command},
               {"notes", report.notes},
               {"model", report.model},
               {"revision", report.revision},
               {"isa", report.isa},
               {"threads", report.threads},
               {"knobs", report.knobs},
               {"seed", report.seed},
               {"minutes_allowed", report.minutes_allowed},
               {"seconds", report.seconds},
               {"reach", Json::array()},
               {"cases", Json::array()}};
  if (!report.engine.empty()) json["engine"] = {{"name", report.engine}, {"can", report.can}};
  if (!report.fault.empty()) json["fault"] = report.fault;
  for (const Reach& reach : Reaches(report)) {
    json["reach"].push_back({{"context", reach.context},
                             {"state", Source(reach.planted)},
                             {"end", reach.end},
                             {"reference_end", reach.reference_end}});
  }
  for (const CaseResult& c : report.cases) json["cases"].push_back(CaseJson(c));
  return DumpJson(json, 1) + "\n";
}

}  // namespace lockstep
