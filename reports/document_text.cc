// A document for the terminal, and in Markdown.
#include <fmt/format.h>

#include <algorithm>

#include "base/error.h"
#include "base/units.h"
#include "reports/document.h"
#include "reports/escape.h"

namespace lockstep {
namespace {

std::string TableText(const Table& table) {
  std::vector<std::vector<std::string>> lines = {table.header};
  for (const std::vector<Cell>& row : table.rows) {
    lines.emplace_back();
    for (const Cell& cell : row) lines.back().push_back(Excerpt(cell.text, 400));
  }
  for (size_t column = 0; column < table.header.size(); ++column) {
    if (!table.IsOfNumbers(column)) continue;
    size_t width = 0;
    for (const auto& line : lines)
      width = std::max(width, column < line.size() ? line[column].size() : 0);
    for (auto& line : lines) {
      if (column < line.size()) line[column].insert(0, width - line[column].size(), ' ');
    }
  }
  return Columns(lines);
}

std::string TableMarkdown(const Table& table) {
  std::string text = "|";
  std::string rule = "|";
  for (size_t column = 0; column < table.header.size(); ++column) {
    text += " " + MarkdownText(table.header[column]) + " |";
    rule += table.IsOfNumbers(column) ? "--:|" : "---|";
  }
  text += "\n" + rule + "\n";
  for (std::vector<Cell> row : table.rows) {
    row.resize(table.header.size());
    text += '|';
    for (const Cell& cell : row)
      text +=
          fmt::format(" {0}{1}{0} |", cell.tone == Tone::kBad ? "**" : "", MarkdownText(cell.text));
    text += '\n';
  }
  return text;
}

}  // namespace

std::string RenderText(const Document& document) {
  std::string text = Excerpt(document.title, 400) + "\n\n";
  for (const Table& table : document.tables) {
    if (!table.rows.empty())
      text += (table.title.empty() ? "" : table.title + "\n") + TableText(table) + "\n";
  }
  for (const Failure& failure : document.failures) text += failure.text + "\n";
  for (const std::string& note : document.notes) text += note + "\n";
  if (!document.commands.empty()) text += "\n" + document.commands + "\n";
  return text + fmt::format("{}: {}\n", UppercaseName(document.verdict), document.summary);
}

std::string RenderMarkdown(const Document& document) {
  std::string text =
      fmt::format("<!-- lockstep report -->\n## {}\n\n**{}**: {}\n\n", MarkdownText(document.title),
                  UppercaseName(document.verdict), MarkdownText(document.summary));
  for (const Table& table : document.tables) {
    if (table.rows.empty()) continue;
    if (!table.title.empty()) text += "### " + MarkdownText(table.title) + "\n\n";
    text += TableMarkdown(table) + "\n";
  }
  for (const Failure& failure : document.failures) text += MarkdownBlock(failure.text) + "\n";
  for (const std::string& note : document.notes) text += MarkdownText(note) + "\n\n";
  if (!document.commands.empty()) text += MarkdownBlock(document.commands, "sh") + "\n";
  Table facts{"", {"this run", ""}};
  for (const auto& [name, value] : document.provenance.Facts()) facts.rows.push_back({name, value});
  return text + TableMarkdown(facts);
}

}  // namespace lockstep
