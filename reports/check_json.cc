#include "model/json.h"
#include "model/maths.h"
#include "reports/check_report.h"

namespace lockstep {
namespace {

constexpr int kReportVersion = 1;

std::string_view Source(bool planted) { return planted ? "planted" : "fed"; }

Json CaseJson(const CaseResult& c) {
  Json json = {{"suite", c.label.suite},
               {"name", c.label.name},
               {"block", c.label.block},
               {"context", c.label.context},
               {"state", Source(c.planted())},
               {"start", c.start},
               {"end", c.end},
               {"status", Name(c.status)}};
  if (!c.detail.empty()) json["detail"] = c.detail;
  if (c.status == Status::kSkip) return json;
  json["against"] = Name(c.against);
  json["logit_rows_compared"] = c.logit_rows;
  json["states_compared"] = c.states;
  json["peak_bytes"] = c.peak_bytes;
  json["seconds"] = c.seconds;
  // No speed figure without a verdict.
  if (c.status == Status::kPass && c.timed_seconds > 0) {
    json["tok_s"] = static_cast<double>(c.timed_tokens) / c.timed_seconds;
  }
  return json;
}

}  // namespace

std::string RenderJson(const CheckReport& report) {
  Json json = {{"version", kReportVersion},
               {"verdict", Name(report.verdict())},
               {"arithmetic", kArithmeticVersion},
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
