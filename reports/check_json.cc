#include "reports/check_text.h"
#include "reports/report_json.h"

namespace lockstep {
namespace {

std::string_view Source(bool planted) { return planted ? "planted" : "fed"; }

}  // namespace

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CaseLabel, suite, name, block, context)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(PromptCounts, length, reused, computed)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CaseResult, label, start, end, planted, failure, steps_taken,
                                   blocks, probe, nearness, log_end, status, against, detail,
                                   logit_rows, states, timed_tokens, timed_seconds, peak_bytes,
                                   device_peak_bytes, seconds, prompts, location, smallest,
                                   smallest_feeds, smallest_detail, repro)

std::vector<uint8_t> Serialised(const CaseResult& result) { return Json::to_cbor(result); }

CaseResult Deserialised(std::span<const uint8_t> bytes) {
  return Json::from_cbor(std::string(bytes.begin(), bytes.end()));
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
  if (c.status == Status::kSkip || c.status == Status::kUndecided) return json;
  if (!c.mechanism.empty()) json["mechanism"] = c.mechanism;
  if (c.nearness > 0) json["nearness"] = c.nearness;
  if (!c.log_end.empty()) json["log_end"] = c.log_end;
  json["against"] = Name(c.against);
  json["logit_rows_compared"] = c.logit_rows;
  json["states_compared"] = c.states;
  json["peak_bytes"] = c.peak_bytes;
  if (c.device_peak_bytes > 0) json["device_peak_bytes"] = c.device_peak_bytes;
  json["seconds"] = c.seconds;
  if (!c.prompts.empty()) json["prompts"] = c.prompts;
  if (c.drafted > 0) json.update({{"drafted", c.drafted}, {"accepted", c.accepted}});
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

Json JsonOf(const CheckReport& report) {
  Json json = ReportJson("check", report, report.verdict());
  json["notes"] = report.notes;
  json["minutes_allowed"] = report.minutes_allowed;
  json["interrupted"] = report.interrupted;
  json["summary"] = CheckSummary(report);
  json["reach"] = Json::array();
  if (report.external()) json["engine"] = {{"name", report.engine}, {"can", report.can}};
  if (!report.engine_revision.empty()) json["engine"]["revision"] = report.engine_revision;
  if (!report.Diagnosis().empty()) json["diagnosis"] = report.Diagnosis();
  if (!report.fault.empty()) json["fault"] = report.fault;
  for (const Reach& reach : Reaches(report)) {
    json["reach"].push_back({{"context", reach.context},
                             {"state", Source(reach.planted)},
                             {"end", reach.end},
                             {"reference_end", reach.reference_end}});
  }
  for (const CaseResult& c : report.cases) json["cases"].push_back(CaseJson(c));
  return json;
}

}  // namespace lockstep
