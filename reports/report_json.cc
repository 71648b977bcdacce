#include "reports/report_json.h"

#include <fmt/ranges.h>

#include <set>

#include "base/units.h"
#include "model/maths.h"
#include "reports/escape.h"

namespace lockstep {
namespace {

std::string PlainText(const Json& value) {
  return value.is_string() ? value.get<std::string>() : DumpJson(value);
}

// Lists are left to the JSON, unless they are of words.
void Flatten(const Json& value, const std::string& name,
             std::map<std::string, std::string>& fields) {
  if (value.is_object()) {
    for (const auto& item : value.items())
      Flatten(item.value(), name + (name.empty() ? "" : ".") + item.key(), fields);
  } else if (!value.is_array()) {
    fields[name] = value.is_string() ? CsvText(PlainText(value))
                   : value.is_null() ? ""
                                     : PlainText(value);
  } else if (!value.empty() && value.front().is_string()) {
    fields[name] =
        CsvText(fmt::format("{}", fmt::join(value.get<std::vector<std::string>>(), " ")));
  }
}

std::vector<std::pair<std::string, std::string>> RunFields(const Json& report) {
  std::vector<std::pair<std::string, std::string>> fields;
  for (const char* key :
       {"verdict", "commit", "cpu", "isa", "threads", "ranks", "model", "revision"})
    fields.emplace_back(key, PlainText(report[key]));
  std::vector<std::string> knobs;
  for (const auto& knob : report["knobs"].items())
    knobs.push_back(knob.key() + "=" + ShellWord(PlainText(knob.value())));
  fields.emplace_back("knobs", fmt::format("{}", fmt::join(knobs, " ")));
  return fields;
}

std::string TestCaseXml(const Json& c) {
  const std::string status = c["status"];
  const std::string detail = XmlText(c.value("detail", ""));
  std::string inside;
  if (status == "skip") inside = fmt::format(R"(<skipped message="{}"/>)", detail);
  if (status == "undecided") inside = fmt::format(R"(<error message="undecided: {}"/>)", detail);
  if (status == "fail") inside = fmt::format(R"(<failure message="{0}">{0}</failure>)", detail);
  if (c.contains("tok_s"))
    inside += fmt::format("<system-out>{:.1f} tok/s</system-out>", c["tok_s"].get<double>());
  // A check has cases of one name in each context.
  const std::string context =
      c.contains("state") && c.contains("block") && c["block"].is_string() && c["context"] != 0
          ? fmt::format(" ({} {})", ShortCount(c["context"]), PlainText(c["state"]))
          : "";
  return fmt::format("<testcase classname=\"{}\" name=\"{}\" time=\"{:.3f}\">{}</testcase>\n",
                     XmlText(PlainText(c["suite"])), XmlText(PlainText(c["name"]) + context),
                     c.value("seconds", 0.0), inside);
}

}  // namespace

Json ReportJson(std::string_view kind, const Provenance& p, Verdict verdict) {
  return {{"version", kReportVersion},
          {"kind", kind},
          {"verdict", Name(verdict)},
          {"arithmetic", kArithmeticVersion},
          {"command", p.command},
          {"commit", p.commit},
          {"cpu", p.cpu},
          {"isa", p.isa},
          {"threads", p.threads},
          {"ranks", p.ranks},
          {"model", p.model},
          {"revision", p.revision},
          {"knobs", p.knobs},
          {"seed", p.seed},
          {"seconds", p.seconds},
          {"cases", Json::array()}};
}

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

std::string RenderCsv(const Json& report) {
  std::vector<std::string> columns = {"suite", "name", "status"};
  std::set<std::string> others;
  std::vector<std::map<std::string, std::string>> rows;
  for (const Json& c : report["cases"]) {
    Flatten(c, "", rows.emplace_back());
    for (const auto& [name, field] : rows.back()) others.insert(name);
  }
  for (const std::string& name : columns) others.erase(name);
  columns.insert(columns.end(), others.begin(), others.end());
  std::string header, ending;
  for (const std::string& name : columns) header += (header.empty() ? "" : ",") + CsvText(name);
  for (const auto& [name, value] : RunFields(report)) {
    header += ",run." + name;
    ending += "," + CsvText(value);
  }
  std::string csv = header + "\r\n";
  for (auto& row : rows) {
    for (const std::string& name : columns) csv += (&name == columns.data() ? "" : ",") + row[name];
    csv += ending + "\r\n";
  }
  return csv;
}

std::string RenderJUnit(const Json& report) {
  std::map<std::string, int64_t> counts;
  std::string cases;
  for (const Json& c : report["cases"]) {
    ++counts[c["status"]];
    cases += TestCaseXml(c);
  }
  // Most viewers show a run green unless something in it is red.
  const bool undecided = report["verdict"] == "undecided" && counts["undecided"] == 0;
  if (undecided)
    cases +=
        R"(<testcase classname="lockstep" name="verdict"><error message="undecided"/></testcase>)"
        "\n";
  std::string properties;
  for (const auto& [name, value] : RunFields(report))
    properties += fmt::format("<property name=\"{}\" value=\"{}\"/>\n", name, XmlText(value));
  return fmt::format(R"(<?xml version="1.0" encoding="UTF-8"?>
<testsuites><testsuite name="lockstep {}" tests="{}" failures="{}" errors="{}" skipped="{}" time="{:.3f}">
<properties>
{}</properties>
{}</testsuite></testsuites>
)",
                     PlainText(report["kind"]), report["cases"].size() + (undecided ? 1 : 0),
                     counts["fail"], counts["undecided"] + (undecided ? 1 : 0), counts["skip"],
                     report["seconds"].get<double>(), properties, cases);
}

}  // namespace lockstep
