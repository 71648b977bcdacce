#include "reports/sweep_report.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/json.h"
#include "base/units.h"
#include "reports/agent_report.h"

namespace lockstep {
namespace {

constexpr double kCloseConfidence = 0.95;

const char* MemoryLabel(const SweepReport& report) {
  return report.on_device ? "device MiB" : "peak MiB";
}

bool IsEligible(const SweepReport& report, const Setting& setting) {
  return setting.right() &&
         (report.max_memory_bytes == 0 || report.MemoryOf(setting) <= report.max_memory_bytes);
}

bool IsExact(const Setting& setting) {
  return setting.right() && setting.rows.front().samples.front().exact;
}

// What a setting is among the others: "best", "too close", "front", "not exact" and "over the
// limit".
std::vector<std::vector<std::string>> Standings(const SweepReport& report) {
  std::vector<std::vector<std::string>> standings(report.settings.size());
  const bool any_exact = std::ranges::any_of(report.settings, IsExact);
  if (const auto best = report.Best()) standings[*best].emplace_back("best");
  for (const size_t i : report.TooClose()) standings[i].emplace_back("too close");
  for (const size_t i : report.Front()) standings[i].emplace_back("front");
  for (size_t i = 0; i < standings.size(); ++i) {
    const Setting& setting = report.settings[i];
    if (setting.right() && any_exact && !IsExact(setting)) standings[i].emplace_back("not exact");
    if (setting.right() && !IsEligible(report, setting))
      standings[i].emplace_back("over the limit");
  }
  return standings;
}

Table SettingsTable(const SweepReport& report) {
  Table table{"", {}};
  for (const auto& [name, value] : report.settings.front().assignments)
    table.header.push_back(name);
  table.header.insert(table.header.end(), {"", "tok/s", "interval", "runs"});
  const std::vector<BenchRow>& rows = report.settings.front().rows;
  const bool one_context = rows.front().label.Where() == rows.back().label.Where();
  for (const BenchRow& row : rows)
    table.header.push_back(one_context ? row.label.What() : row.label.Name());
  table.header.insert(table.header.end(), {MemoryLabel(report), ""});
  const auto standings = Standings(report);
  for (const Setting& setting : report.settings) {
    std::vector<Cell> cells;
    for (const auto& [name, value] : setting.assignments) cells.emplace_back(value);
    cells.push_back(OutcomeCell(setting.right() ? setting.rows.front() : *setting.FirstNotRight()));
    if (setting.right()) {
      cells.insert(cells.end(), {Figure(setting.Rate().median), IntervalText(setting.Rate()),
                                 std::to_string(setting.Rates().size())});
      for (const BenchRow& row : setting.rows) cells.push_back(RateCell(row));
      cells.insert(cells.end(), {Mebibytes(report.MemoryOf(setting)),
                                 fmt::format("{}", fmt::join(standings[table.rows.size()], ", "))});
    } else {
      cells.push_back(RateCell(*setting.FirstNotRight()));
    }
    table.rows.push_back(std::move(cells));
  }
  return table;
}

void AddAgents(const SweepReport& report, Document& document) {
  Table table{"The agent's conversation",
              {"setting", "context", "hit rate", "first token ms", "slowest ms", "store MiB"}};
  for (const Setting& setting : report.settings) {
    for (const BenchRow& row : setting.rows) {
      if (!setting.right() || row.label.kind != RowKind::kAgent) continue;
      const AgentSummary agent = SummaryOfAgent(row);
      table.rows.push_back({AssignmentsText(setting.assignments), row.label.Where(),
                            ShareText(agent.hit_rate),
                            Figure(1e3 * row.Median(&Sample::first_token_seconds)),
                            Figure(1e3 * agent.slowest_seconds), StoreText(agent.store_bytes)});
    }
  }
  if (!table.rows.empty()) document.tables.push_back(table);
  if (const std::optional<size_t> best = report.Best()) {
    const Setting& winner = report.settings[*best];
    ShowTurns(winner.rows, ", with " + AssignmentsText(winner.assignments), document);
  }
}

void AddFront(const SweepReport& report, Document& document) {
  Table table{"Speed against memory: no setting is both faster and smaller than one of these",
              {MemoryLabel(report), "tok/s", "setting"}};
  Plot plot{"Speed against memory",
            MemoryLabel(report),
            "tok/s",
            false,
            {{"the Pareto front"}, {"other settings", {}, false}}};
  const std::vector<size_t> front = report.Front();
  for (const size_t i : front) {
    const Setting& s = report.settings[i];
    table.rows.push_back(
        {Mebibytes(report.MemoryOf(s)), Figure(s.Rate().median), AssignmentsText(s.assignments)});
  }
  for (size_t i = 0; i < report.settings.size(); ++i) {
    const Setting& s = report.settings[i];
    if (!s.right()) continue;
    const Interval rate = s.Rate();
    plot.series[std::ranges::count(front, i) > 0 ? 0 : 1].points.push_back(
        {static_cast<double>(report.MemoryOf(s)) / (1 << 20), rate.median, rate.low, rate.high,
         AssignmentsText(s.assignments)});
  }
  document.tables.push_back(table);
  document.plots.push_back(plot);
}

// For each variable that takes counts, with a line for each setting of the others.
void AddAxisPlots(const SweepReport& report, Document& document) {
  constexpr size_t kMostLines = 8;
  const Assignments& first = report.settings.front().assignments;
  for (size_t axis = 0; axis < first.size(); ++axis) {
    Plot plot{"Speed by " + first[axis].first, first[axis].first, "tok/s"};
    for (const Setting& setting : report.settings) {
      const int64_t count = ReadCount(setting.assignments[axis].second).value_or(0);
      if (count == 0 || !setting.right()) continue;
      Assignments others = setting.assignments;
      others.erase(others.begin() + static_cast<int64_t>(axis));
      const Interval rate = setting.Rate();
      plot.Add(others.empty() ? "all rows" : AssignmentsText(others),
               {static_cast<double>(count), rate.median, rate.low, rate.high,
                AssignmentsText(setting.assignments)});
    }
    if (plot.series.size() <= kMostLines) document.plots.push_back(plot);
  }
}

void AddAdvice(const SweepReport& report, Document& document) {
  const std::string within =
      report.max_memory_bytes > 0 ? " within " + ByteSize(report.max_memory_bytes) : "";
  const std::optional<size_t> best = report.Best();
  if (!best) return document.notes.push_back("No setting was right" + within + ".");
  const Setting& winner = report.settings[*best];
  std::vector<size_t> close = report.TooClose();
  if (!close.empty()) {
    const Setting& smallest = report.settings[std::ranges::min(
        close, {}, [&](size_t i) { return report.MemoryOf(report.settings[i]); })];
    document.notes.push_back(fmt::format(
        "The best {} are too close to call{}.{}", close.size() + 1,
        winner.Rate().confidence < kCloseConfidence
            ? ", as it takes 6 repeats to tell any two apart"
            : "; more --repeats may tell them apart",
        report.MemoryOf(smallest) + (1 << 20) < report.MemoryOf(winner)
            ? fmt::format(" Of them, {} takes least memory.", AssignmentsText(smallest.assignments))
            : ""));
  }
  document.notes.push_back(
      fmt::format("The fastest setting that was right{}{}:", within,
                  std::ranges::any_of(report.settings, IsExact) && !IsExact(winner)
                      ? ", though unlike others it is not exact"
                      : ""));
  for (const auto& assignment : winner.assignments)
    document.commands += "export " + AssignmentsText({assignment}) + "\n";
}

}  // namespace

std::string AssignmentsText(const Assignments& assignments) {
  std::string text;
  for (const auto& [name, value] : assignments)
    text += (text.empty() ? "" : " ") + name + "=" + ShellWord(value);
  return text;
}

const BenchRow* Setting::FirstNotRight() const {
  const auto failed = std::ranges::find(rows, Status::kFail, &BenchRow::status);
  if (failed != rows.end()) return &*failed;
  const auto stopped = std::ranges::find(rows, false, &BenchRow::may_go_on);
  if (stopped != rows.end()) return &*stopped;
  const auto unrun = std::ranges::find(rows, false, &BenchRow::right);
  return unrun == rows.end() ? nullptr : &*unrun;
}

bool Setting::right() const { return FirstNotRight() == nullptr; }
// The user named every setting, so none is left out.
Status Setting::status() const {
  return right()                                      ? Status::kPass
         : FirstNotRight()->status() == Status::kFail ? Status::kFail
                                                      : Status::kUndecided;
}

std::vector<double> Setting::Rates() const {
  size_t rounds = SIZE_MAX;
  for (const BenchRow& row : rows) rounds = std::min(rounds, row.samples.size());
  std::vector<double> rates(rounds);
  for (size_t round = 0; round < rounds; ++round) {
    double seconds = 0;
    for (const BenchRow& row : rows) {
      const Sample& sample = row.samples[round];
      seconds += sample.seconds;
      if (row.label.kind < RowKind::kSave)
        rates[round] += static_cast<double>(sample.RatedTokens());
    }
    rates[round] /= seconds;
  }
  return rates;
}

int64_t Setting::Most(int64_t Sample::*bytes) const {
  int64_t most = 0;
  for (const BenchRow& row : rows) most = std::max(most, row.Most(bytes));
  return most;
}

int64_t SweepReport::MemoryOf(const Setting& setting) const {
  return setting.Most(on_device ? &Sample::device_peak_bytes : &Sample::peak_bytes);
}

std::vector<size_t> SweepReport::Front() const {
  std::vector<size_t> numbers;
  std::vector<Tradeoff> points;
  for (size_t i = 0; i < settings.size(); ++i) {
    if (!settings[i].right()) continue;
    numbers.push_back(i);
    points.push_back({settings[i].Rate().median, static_cast<double>(MemoryOf(settings[i]) >> 20)});
  }
  std::vector<size_t> front = lockstep::Front(points);
  for (size_t& i : front) i = numbers[i];
  return front;
}

std::optional<size_t> SweepReport::Best() const {
  std::optional<size_t> best;
  for (size_t i = 0; i < settings.size(); ++i) {
    if (IsEligible(*this, settings[i]) &&
        (!best || settings[i].Rate().median > settings[*best].Rate().median))
      best = i;
  }
  return best;
}

std::vector<size_t> SweepReport::TooClose() const {
  std::vector<size_t> close;
  const std::optional<size_t> best = Best();
  for (size_t i = 0; best && i < settings.size(); ++i) {
    if (i == *best || !IsEligible(*this, settings[i])) continue;
    const Interval lead =
        RatioInterval(settings[*best].Rates(), settings[i].Rates(), kCloseConfidence);
    if (lead.low <= 1 || lead.confidence < kCloseConfidence) close.push_back(i);
  }
  return close;
}

Verdict SweepReport::verdict() const {
  std::vector<Status> statuses = StatusesOf(settings, &Setting::status);
  if (!Best()) statuses.push_back(Status::kUndecided);
  return VerdictWith(statuses);
}

Json JsonOf(const SweepReport& report) {
  Json json = MeasurementJson("sweep", report, report.verdict());
  json["max_memory_bytes"] = report.max_memory_bytes;
  json["memory"] = report.on_device ? "device" : "host";
  const auto standings = Standings(report);
  for (const Setting& setting : report.settings) {
    Json c = {{"suite", "sweep"},
              {"name", AssignmentsText(setting.assignments)},
              {"status", Name(setting.status())},
              {"standing", standings[json["cases"].size()]},
              {"rows", Json::array()}};
    for (const auto& [name, value] : setting.assignments) c["setting"][name] = value;
    if (setting.right()) {
      c.update({{"tok_s", setting.Rate().median},
                {"tok_s_interval", IntervalJson(setting.Rate())},
                {"memory_bytes", report.MemoryOf(setting)}});
      for (const BenchRow& row : setting.rows) {
        c["rows"].push_back(RowJson(row, "sweep"));
        c["row_tok_s"][row.label.Name()] = row.Rate().median;
        if (row.label.kind != RowKind::kAgent) continue;
        for (const char* key : {"hit_rate", "first_token_seconds", "store_bytes"})
          c[std::string("row_") + key][row.label.Name()] = c["rows"].back()[key];
      }
    } else {
      c["rows"].push_back(RowJson(*setting.FirstNotRight(), "sweep"));
      c["detail"] = setting.FirstNotRight()->Trouble();
      c["outcome"] = c["rows"][0].value("outcome", Json());
    }
    json["cases"].push_back(c);
  }
  const std::optional<size_t> best = report.Best();
  json["best"] = best ? json["cases"][*best]["setting"] : Json();
  json["too_close_to_call"] = !report.TooClose().empty();
  return json;
}

Document DocumentOf(const SweepReport& report) {
  std::vector<std::string> missing = report.missing;
  for (const Setting& setting : report.settings) {
    if (setting.status() == Status::kUndecided)
      missing.push_back(setting.FirstNotRight()->Trouble());
  }
  if (const std::vector<size_t> front = report.Front(); !front.empty() && !report.Best()) {
    const auto memory = [&](size_t i) { return report.MemoryOf(report.settings[i]); };
    missing.push_back(fmt::format("no setting is within {}; give a --max-memory of more than {}",
                                  ByteSize(report.max_memory_bytes),
                                  ByteSize(memory(std::ranges::min(front, {}, memory)))));
  }
  Document document{
      "Sweep of " + MeasurementTitle(report),
      report,
      report.verdict(),
      fmt::format("{} in {:.0f} s{}",
                  CountsText(StatusesOf(report.settings, &Setting::status), "setting"),
                  report.seconds, ReasonsText("Missing", missing)),
      {SettingsTable(report)},
      {},
      report.notes};
  AddAgents(report, document);
  AddFront(report, document);
  AddAxisPlots(report, document);
  std::vector<BenchRow> right_rows;
  for (const Setting& setting : report.settings) {
    if (setting.right()) {
      right_rows.push_back(setting.rows.front());
    } else {
      ExplainRow(*setting.FirstNotRight(), AssignmentsText(setting.assignments), document);
    }
  }
  ExplainChecks(right_rows, document);
  AddAdvice(report, document);
  return document;
}

}  // namespace lockstep
