// A result as people read it. Each command makes one, and each format renders any.
#ifndef LOCKSTEP_REPORTS_DOCUMENT_H_
#define LOCKSTEP_REPORTS_DOCUMENT_H_

#include <string>
#include <vector>

#include "reports/location.h"
#include "reports/provenance.h"
#include "reports/verdict.h"

namespace lockstep {

enum class Tone { kPlain, kGood, kBad, kDoubt };

struct Cell {
  // NOLINTBEGIN(google-explicit-constructor): most cells are plain text.
  Cell(std::string words = "", Tone how = Tone::kPlain) : text(std::move(words)), tone(how) {}
  Cell(const char* words) : text(words) {}
  // NOLINTEND(google-explicit-constructor)

  std::string text;
  Tone tone = Tone::kPlain;
};

// "pass", "FAIL", "undecided" or "skip".
Cell StatusCell(Status status);
// Three digits or more: "9.87", "22,996".
std::string Figure(double value);
// In mebibytes, without the unit.
std::string Mebibytes(int64_t bytes);

struct Table {
  std::string title;
  std::vector<std::string> header;
  std::vector<std::vector<Cell>> rows{};

  bool IsOfNumbers(size_t column) const;
};

struct Plot {
  struct Point {
    double x;
    double y;
    double low = 0;  // Of the interval of y, if `high` is above 0.
    double high = 0;
    std::string note{};
  };
  struct Series {
    std::string name;
    std::vector<Point> points{};
    bool joined = true;
  };

  std::string title;
  std::string x_label;
  std::string y_label;
  bool counts = true;  // The x are sizes: spaced by their logarithm, and marked where points are.
  std::vector<Series> series{};

  // To the series of this name, which it makes if need be.
  void Add(const std::string& name, Point point);
};

struct Failure {
  std::string text;  // Whole lines. The first is its title.
  std::vector<Difference> differences;
};

struct Document {
  std::string title;
  Provenance provenance;
  Verdict verdict = Verdict::kUndecided;
  std::string summary;  // One line, after the verdict.
  std::vector<Table> tables{};
  std::vector<Plot> plots{};
  std::vector<std::string> notes{};
  std::vector<Failure> failures{};
  std::string commands{};  // Lines for a shell.
};

std::string RenderText(const Document& document);
std::string RenderMarkdown(const Document& document);
// One page that needs no other file and runs no script.
std::string RenderHtml(const Document& document);

}  // namespace lockstep

#endif  // LOCKSTEP_REPORTS_DOCUMENT_H_
