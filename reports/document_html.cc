#include <fmt/format.h>

#include <array>

#include "reports/document.h"
#include "reports/escape.h"
#include "reports/svg.h"

namespace lockstep {
namespace {

constexpr std::string_view kPageStyle = R"(
:root{color-scheme:light dark;--ink:#1c2128;--faint:#59636e;--rule:#d8dee4;--paper:#fff;--box:#f6f8fa;
--good:#116329;--good-back:#dafbe1;--bad:#c01823;--bad-back:#ffe3e0;--doubt:#7d4e00;--doubt-back:#fff3c4}
@media(prefers-color-scheme:dark){:root{--ink:#e6edf3;--faint:#9ba4ae;--rule:#30363d;--paper:#0d1117;--box:#161b22;
--good:#6fdd8b;--good-back:#12301c;--bad:#ff8a80;--bad-back:#42181a;--doubt:#eac54f;--doubt-back:#382c0a}}
body{font:15px/1.45 system-ui,sans-serif;color:var(--ink);background:var(--paper);max-width:1100px;margin:24px auto;padding:0 16px}
h1{font-size:21px;margin:0 0 10px}h2{font-size:16px;margin:22px 0 6px}h1,p,dd{overflow-wrap:anywhere}
.verdict{padding:8px 12px;border-radius:6px}
.good{color:var(--good);background:var(--good-back)}.doubt{color:var(--doubt);background:var(--doubt-back)}
.bad{color:var(--bad);background:var(--bad-back);font-weight:600}
.scroll{overflow-x:auto}table{border-collapse:collapse;font-size:14px;font-variant-numeric:tabular-nums}
th,td{padding:3px 9px;border-bottom:1px solid var(--rule);text-align:left}td{white-space:nowrap}th{color:var(--faint);vertical-align:bottom}
.number{text-align:right;white-space:nowrap}
.plots{display:grid;grid-template-columns:repeat(auto-fill,minmax(min(330px,100%),1fr));gap:0 20px}
pre{background:var(--box);padding:10px 12px;border-radius:6px;white-space:pre-wrap;overflow-wrap:anywhere;font-size:13px}
dl{display:grid;grid-template-columns:max-content 1fr;gap:2px 16px;font-size:13px}dt{color:var(--faint)}dd{margin:0}
svg{width:100%;font-size:13px}text{fill:var(--faint)}.rule{stroke:var(--rule)}circle{fill:currentColor}
.curve,.whisker{stroke:currentColor;stroke-width:2}.whisker{stroke-width:7;opacity:.3}
.equal{fill:var(--good-back)}.apart{fill:var(--bad)}
.s0{color:#0072b2}.s1{color:#d55e00}.s2{color:#009e73}.s3{color:#cc79a7}
.s4{color:#e69f00}.s5{color:#56b4e9}.s6{color:#8a63d2}.s7{color:#888}
)";

std::string_view ClassOf(Tone tone) {
  return std::array{"", "good", "bad", "doubt"}[static_cast<size_t>(tone)];
}

std::string TableHtml(const Table& table) {
  std::vector<std::string_view> classes;
  std::string html = table.title.empty() ? "" : "<h2>" + XmlText(table.title) + "</h2>";
  html += R"(<div class="scroll"><table><tr>)";
  for (const std::string& name : table.header) {
    classes.emplace_back(table.IsOfNumbers(classes.size()) ? "number " : "");
    html += fmt::format(R"(<th class="{}">{}</th>)", classes.back(), XmlText(name));
  }
  for (std::vector<Cell> row : table.rows) {
    row.resize(classes.size());
    html += "</tr>\n<tr>";
    for (size_t i = 0; i < row.size(); ++i)
      html += fmt::format(R"(<td class="{}{}">{}</td>)", classes[i], ClassOf(row[i].tone),
                          XmlText(row[i].text));
  }
  return html + "</tr></table></div>\n";
}

}  // namespace

std::string RenderHtml(const Document& document) {
  const Verdict verdict = document.verdict;
  std::string html = fmt::format(
      R"(<!DOCTYPE html>
<html lang="en"><head><meta charset="utf-8"><meta name="generator" content="lockstep">
<meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>{0}: {1}</title><style>{2}</style></head><body>
<h1>{1}</h1><p class="verdict {3}"><b>{0}</b>: {4}</p>
)",
      UppercaseName(verdict), XmlText(document.title), kPageStyle,
      ClassOf(verdict == Verdict::kPass   ? Tone::kGood
              : verdict == Verdict::kFail ? Tone::kBad
                                          : Tone::kDoubt),
      XmlText(document.summary));
  html += R"(<div class="plots">)";
  for (const Plot& plot : document.plots) {
    const std::string svg = PlotSvg(plot);
    if (!svg.empty()) html += fmt::format("<div><h2>{}</h2>{}</div>\n", XmlText(plot.title), svg);
  }
  html += "</div>\n";
  for (const Table& table : document.tables) html += table.rows.empty() ? "" : TableHtml(table);
  for (const std::string& note : document.notes) html += "<p>" + XmlText(note) + "</p>\n";
  if (!document.commands.empty()) html += "<pre>" + XmlText(document.commands) + "</pre>\n";
  for (const Failure& failure : document.failures) {
    const size_t title_end = failure.text.find('\n');
    html += fmt::format("<h2>{}</h2><pre>{}</pre>{}\n", XmlText(failure.text.substr(0, title_end)),
                        XmlText(failure.text.substr(title_end + 1)),
                        DifferencesSvg(failure.differences));
  }
  html += "<h2>This run</h2><dl>";
  for (const auto& [name, value] : document.provenance.Facts())
    html += fmt::format("<dt>{}</dt><dd>{}</dd>\n", name, XmlText(value));
  return html + "</dl></body></html>\n";
}

}  // namespace lockstep
