// Names the rows that are missing or too many, from their marks. Many rows share a mark, so a
// single position can point only at the few rows where bugs are likely.
#include <algorithm>
#include <bit>

#include "base/units.h"
#include "suites/probes/laps.h"
#include "suites/probes/marks.h"

namespace lockstep {
namespace {

constexpr size_t kRowsToFitARange = 8;

// The sum of the marks that `for_each` gives, in the channels of `row`.
using MarkVisitor = std::function<void(int32_t mark)>;
using MarksInView = std::function<void(const ObservedRow&, const Readout&, const MarkVisitor&)>;

// Whether the logits are those marks. Every window row has one, so their number gives the scale
// too.
bool ShowsMarks(const ObservedRow& row, const Readout& readout, const MarksInView& in_view) {
  std::vector<double> sums(readout.count);
  double marks = 0;
  in_view(row, readout, [&](int32_t mark) {
    sums[Laps::Channel(mark)] += Laps::Sign(mark);
    ++marks;
  });
  double products = 0;
  double squares = 0;
  for (int64_t i = 0; i < readout.count; ++i) {
    products += sums[i] * row.got[i];
    squares += sums[i] * sums[i];
  }
  const double unit = squares == 0 ? 0 : products / squares;
  const bool scale_is_right = readout.count == kWindowMarkChannels.count
                                  ? std::abs(unit * marks / (kWindowEntry * kMarkGain) - 1) < 0.12
                                  : unit > readout.least_allowed;
  if (squares > 0 && !scale_is_right) return false;
  for (int64_t i = 0; i < readout.count; ++i) {
    if (std::abs(row.got[i] - unit * sums[i]) >
        (squares == 0 ? readout.least_allowed : 0.25 * unit))
      return false;
  }
  return true;
}

bool AllShowMarks(const Evidence& evidence, const MarksInView& in_view) {
  constexpr size_t kMostRowsTried = 300;
  return std::ranges::all_of(evidence.Wrong(), [&](const Observation* observation) {
    const std::vector<const ObservedRow*> rows = observation->WrongRows();
    return std::ranges::all_of(
        std::span(rows).first(std::min(rows.size(), kMostRowsTried)),
        [&](const ObservedRow* row) { return ShowsMarks(*row, *observation->readout, in_view); });
  });
}

int64_t WrongChannels(const ObservedRow& row) {
  int64_t count = 0;
  for (int64_t i = 0; i < std::ssize(row.got); ++i) count += std::abs(row.Excess(i)) > 1 ? 1 : 0;
  return count;
}

// Whether that mark is there once too often, or with a `sign` of -1 once too seldom.
bool IsOffBy(const ObservedRow& row, int32_t mark, double sign) {
  return sign * row.Excess(Laps::Channel(mark)) * Laps::Sign(mark) > 1;
}

std::string WindowOverManyRows(const Evidence& evidence, const MarkTokens& marks) {
  const int64_t window = evidence.config.window;
  const auto fits = [&](const std::function<int64_t(const ObservedRow&)>& first, int64_t ahead = 0,
                        bool overwritten = false) {
    return AllShowMarks(evidence, [&](const ObservedRow& row, const Readout& /*readout*/,
                                      const MarkVisitor& visit) {
      const int64_t last = std::min(row.position + ahead, row.block_end - 1);
      for (int64_t p = std::max<int64_t>(first(row), 0); p <= last; ++p) {
        const bool replaced = overwritten && p < row.block_start;
        const int64_t shown = replaced ? p + (row.block_end - 1 - p) / window * window : p;
        visit(marks.WindowMark(evidence.text[shown]));
      }
    });
  };
  const auto oldest = [&](const ObservedRow& row) { return row.position - window + 1; };
  for (int64_t size = 1; size <= 2 * window + 1; ++size) {
    if (size != window && fits([&](const ObservedRow& row) { return row.position - size + 1; }))
      return fmt::format("the window holds {} rows in place of {}", size, window);
  }
  if (fits(oldest, -1)) return "the window lacks the token's own row";
  if (fits(oldest, 1)) return "the window holds the row of the next position";
  if (fits(oldest, 0, true))
    return "a block enters the ring of window rows before it attends, so its later rows replace "
           "earlier ones that are still in view";
  const ObservedRow& first = *evidence.FirstWrong().second;
  for (int64_t start = first.block_start; start > std::max<int64_t>(oldest(first), 0); --start) {
    if (!fits([&](const ObservedRow& row) { return std::max(start, oldest(row)); })) continue;
    return start == first.block_start
               ? "the window has lost all rows from before the block"
               : fmt::format("the window has lost its {} rows from before position {}",
                             start - std::max<int64_t>(oldest(first), 0), WithCommas(start));
  }
  return "";
}

// In a ring of W slots, a rejected row lies over the one W positions before it.
bool ShowsRejectedRows(const Evidence& evidence, const MarkTokens& marks) {
  const int64_t window = evidence.config.window;
  if (evidence.rejected.empty()) return false;
  return AllShowMarks(
      evidence, [&](const ObservedRow& row, const Readout& /*readout*/, const MarkVisitor& visit) {
        for (int64_t p = std::max<int64_t>(row.position - window + 1, 0); p <= row.position; ++p) {
          const int64_t over = p + window - row.block_start;
          const bool replaced = p < row.block_start && over < std::ssize(evidence.rejected);
          visit(marks.WindowMark(replaced ? evidence.rejected[over] : evidence.text[p]));
        }
      });
}

std::string WindowAtOneRow(const Evidence& evidence, const MarkTokens& marks) {
  const ObservedRow& row = *evidence.FirstWrong().second;
  const int64_t window = evidence.config.window;
  const int64_t p = row.position;
  if (WrongChannels(row) > 2) return "the window holds several wrong rows";
  std::map<int64_t, std::string> fitting;  // By position.
  const auto consider = [&](int64_t position, double sign, const std::string& text) {
    const auto in_view = [&](const ObservedRow&, const Readout&, const MarkVisitor& visit) {
      for (int64_t at = std::max<int64_t>(p - window, 0); at <= p; ++at) {
        if (at == position ? sign > 0 : at > p - window) visit(marks.WindowMark(evidence.text[at]));
      }
    };
    if (position >= 0 && ShowsMarks(row, *evidence.FirstWrong().first->readout, in_view))
      fitting.emplace(position, fmt::format("{}, of position {}", text, WithCommas(position)));
  };
  consider(p - window + 1, -1, "the window lacks its oldest row");
  consider(p - window, 1, "the window holds a row too many");
  consider(p, -1, "the window lacks the token's own row");
  if (row.block_start > p - window + 1)
    consider(row.block_start - 1, -1, "the window lacks the last row before the block");
  consider(p / window * window, -1, "the window has lost the row in slot 0 of its ring");
  return fitting.size() == 1 ? fitting.begin()->second : "the window holds wrong rows";
}

// Of the tokens from `begin` to before `end`.
void VisitRowMarks(const Evidence& evidence, const MarkTokens& marks, int64_t begin, int64_t end,
                   const MarkVisitor& visit) {
  for (int64_t p = begin; p < end; ++p) {
    const int32_t kind = marks.Kind(evidence.text[p]);
    if (kind < MarkTokens::kRowMarks) visit(kind);
  }
}

std::string RowsOverManyRows(const Evidence& evidence, const MarkTokens& marks) {
  using Count = std::function<int64_t(const ObservedRow&, int64_t ratio)>;
  const std::vector<std::pair<std::string, Count>> counts = {
      {"no compressed row is in view", [](const ObservedRow&, int64_t) { return 0; }},
      {"the count of visible compressed rows is computed with the other ratio (2 for 1, or 1 for "
       "2), as when one count serves layers of both",
       [](const ObservedRow& row, int64_t ratio) {
         return std::min((row.position + 1) / (3 - ratio), row.block_end / ratio);
       }},
      {"a compressed row becomes visible one position late",
       [](const ObservedRow& row, int64_t ratio) { return row.position / ratio; }},
      {"a query sees the compressed row of its own pair before that is complete",
       [](const ObservedRow& row, int64_t ratio) {
         return std::min((row.position + ratio) / ratio, row.block_end / ratio);
       }},
      {"every query of a block sees the compressed rows of the block's end",
       [](const ObservedRow& row, int64_t ratio) { return row.block_end / ratio; }},
      {"a query sees only as many compressed rows as its block has made",
       [](const ObservedRow& row, int64_t ratio) {
         return std::min(row.position + 1, row.block_end - row.block_start) / ratio;
       }}};
  if (evidence.FirstWrong().second->position > 4096) return "";
  for (const auto& [text, count] : counts) {
    const auto in_view = [&, &count = count](const ObservedRow& row, const Readout& readout,
                                             const MarkVisitor& visit) {
      const int64_t ratio = evidence.config.layers[readout.layer].ratio;
      VisitRowMarks(evidence, marks, 0, count(row, ratio) * ratio, visit);
    };
    if (AllShowMarks(evidence, in_view)) return text;
  }
  return "";
}

std::string RowsAtOneRow(const Evidence& evidence, const MarkTokens& marks) {
  const Observation& observation = *evidence.FirstWrong().first;
  const ObservedRow& row = *evidence.FirstWrong().second;
  const int64_t ratio = evidence.config.layers[observation.readout->layer].ratio;
  const auto off_by = [&](int64_t position, double sign) {
    if (position < 0 || position >= std::ssize(evidence.text)) return false;
    const int32_t kind = marks.Kind(evidence.text[position]);
    return kind < MarkTokens::kRowMarks && IsOffBy(row, kind, sign);
  };
  const int64_t visible = (row.position + 1) / ratio;
  const auto power_of_two = static_cast<int64_t>(std::bit_floor<uint64_t>(visible));
  for (const int64_t number : {visible - 1, row.block_start / ratio, power_of_two}) {
    if (WrongChannels(row) > 2 * ratio || number >= visible) break;
    const bool first = off_by(number * ratio, -1);
    const bool last = off_by(number * ratio + ratio - 1, -1);
    if (!first && !last) continue;
    const bool grows = number == power_of_two && number >= 512;
    const auto without_it = [&](const ObservedRow&, const Readout&, const MarkVisitor& visit) {
      VisitRowMarks(evidence, marks, 0, number * ratio, visit);
      VisitRowMarks(evidence, marks, (number + 1) * ratio, visible * ratio, visit);
    };
    if (first && last && !grows && !ShowsMarks(row, *observation.readout, without_it)) continue;
    return fmt::format("compressed row {}{} {}", WithCommas(number),
                       grows ? ", the first past a power of two, where caches grow," : "",
                       first && last ? "is missing or wrong"
                       : first       ? "lacks the first token of its pair"
                                     : "lacks the second token of its pair");
  }
  if (WrongChannels(row) <= ratio && off_by(visible * ratio, 1))
    return fmt::format("compressed row {} is in view before it is complete", WithCommas(visible));
  return "the compressed rows in view are wrong";
}

using Explainer = std::string (*)(const Evidence&, const MarkTokens&);

std::string ExplainMarks(const Evidence& evidence, const MarkTokens& marks, Explainer over_many,
                         Explainer at_one) {
  const bool many = evidence.FirstWrong().first->WrongRows().size() >= kRowsToFitARange;
  const std::string text = many ? over_many(evidence, marks) : "";
  return (text.empty() ? at_one(evidence, marks) : text) + LayersText(evidence);
}

}  // namespace

std::string ExplainWindow(const Evidence& evidence, const MarkTokens& marks) {
  if (ShowsRejectedRows(evidence, marks))
    return "the window rows of rejected tokens have overwritten the oldest rows of the ring" +
           LayersText(evidence);
  if (CommonGain(evidence.Wrong()) && evidence.FirstWrong().first->WrongRows().size() > 1)
    return "";
  return ExplainMarks(evidence, marks, WindowOverManyRows, WindowAtOneRow);
}

std::string ExplainCompressedRows(const Evidence& evidence, const MarkTokens& marks) {
  const std::optional<double> gain = CommonGain(evidence.Wrong());
  if (gain && *gain > 0.01 && evidence.FirstWrong().first->WrongRows().size() > 1) return "";
  return ExplainMarks(evidence, marks, RowsOverManyRows, RowsAtOneRow);
}

}  // namespace lockstep
