#include "reports/svg.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <map>
#include <set>

#include "base/units.h"
#include "reports/escape.h"

namespace lockstep {
namespace {

constexpr double kPlotWidth = 420;
constexpr double kPlotLeft = 74;
constexpr double kPlotRight = kPlotWidth - 22;
constexpr double kPlotTop = 12;
constexpr double kPlotBottom = 232;
constexpr size_t kSeriesColours = 8;

std::string SvgText(double x, double y, std::string_view anchor, std::string_view text) {
  return fmt::format(R"(<text x="{:.1f}" y="{:.1f}" text-anchor="{}">{}</text>)", x, y, anchor,
                     XmlText(text));
}

std::string SvgLine(std::string_view style, double x1, double y1, double x2, double y2) {
  return fmt::format(R"(<path class="{}" d="M{:.1f} {:.1f}L{:.1f} {:.1f}"/>)", style, x1, y1, x2,
                     y2);
}

std::string SvgOf(std::string_view title, double width, double height, const std::string& body) {
  return fmt::format(R"(<svg role="img" aria-label="{}" viewBox="0 0 {:.0f} {:.0f}">{}</svg>)",
                     XmlText(title), width, height, body);
}

class Ruler {
 public:
  // Marks at round numbers: from 0 up, or by powers of ten if the values span several.
  static Ruler Round(const std::set<double>& values, double from, double to) {
    const double least = *values.begin();
    const double most = std::max(*values.rbegin(), 1e-9);
    Ruler ruler(from, to, least > 0 && most > 30 * least);
    if (ruler.logarithmic_) {
      for (auto power = std::lround(std::floor(std::log10(least)));
           ruler.marks_.empty() || ruler.marks_.back() < most; ++power)
        ruler.marks_.push_back(std::pow(10, power));
      return ruler;
    }
    double step = std::pow(10, std::floor(std::log10(most / 5)));
    step *= most / step > 25 ? 10 : most / step > 10 ? 5 : most / step > 5 ? 2 : 1;
    for (int i = 0; ruler.marks_.empty() || ruler.marks_.back() < most; ++i)
      ruler.marks_.push_back(i * step);
    return ruler;
  }

  static Ruler AtEach(const std::set<double>& values, double from, double to) {
    Ruler ruler(from + 16, to - 8, true);
    ruler.marks_.assign(values.begin(), values.end());
    return ruler;
  }

  const std::vector<double>& marks() const { return marks_; }

  double Place(double value) const {
    const auto scaled = [&](double x) { return logarithmic_ ? std::log(x) : x; };
    const double span = scaled(marks_.back()) - scaled(marks_.front());
    return from_ +
           (to_ - from_) * (span > 0 ? (scaled(value) - scaled(marks_.front())) / span : 0.5);
  }

 private:
  Ruler(double from, double to, bool logarithmic)
      : from_(from), to_(to), logarithmic_(logarithmic) {}

  double from_, to_;
  bool logarithmic_;
  std::vector<double> marks_;
};

std::string MarkText(double value) {
  return value >= 1000 ? WithCommas(std::llround(value)) : fmt::format("{:.4g}", value);
}

std::string AxesSvg(const Plot& plot, const Ruler& across, const Ruler& up) {
  std::string svg;
  for (const double mark : up.marks()) {
    const double y = up.Place(mark);
    svg += SvgLine("rule", kPlotLeft, y, kPlotRight, y) +
           SvgText(kPlotLeft - 6, y + 4, "end", MarkText(mark));
  }
  double free_from = 0;
  for (const double mark : across.marks()) {
    const double x = across.Place(mark);
    svg += SvgLine("rule", x, kPlotTop, x, kPlotBottom);
    if (x < free_from) continue;
    svg += SvgText(x, kPlotBottom + 16, "middle",
                   plot.counts ? ShortCount(std::llround(mark)) : MarkText(mark));
    free_from = x + 30;
  }
  return svg + SvgText((kPlotLeft + kPlotRight) / 2, kPlotBottom + 34, "middle", plot.x_label) +
         R"svg(<g transform="rotate(-90)">)svg" +
         SvgText(-(kPlotTop + kPlotBottom) / 2, 11, "middle", plot.y_label) + "</g>";
}

std::string SeriesSvg(Plot::Series series, const Ruler& across, const Ruler& up) {
  std::ranges::stable_sort(series.points, {}, &Plot::Point::x);
  std::string svg;
  const Plot::Point* last = nullptr;
  for (const Plot::Point& p : series.points) {
    const double x = across.Place(p.x);
    if (last != nullptr && series.joined)
      svg += SvgLine("curve", across.Place(last->x), up.Place(last->y), x, up.Place(p.y));
    if (p.high > 0) svg += SvgLine("whisker", x, up.Place(p.low), x, up.Place(p.high));
    svg +=
        fmt::format(R"(<circle cx="{:.1f}" cy="{:.1f}" r="3.5"><title>{}: {}</title></circle>)", x,
                    up.Place(p.y), XmlText(p.note.empty() ? series.name : p.note), Figure(p.y));
    last = &p;
  }
  return svg;
}

}  // namespace

std::string PlotSvg(const Plot& plot) {
  if (std::ranges::none_of(plot.series, [&](const Plot::Series& s) {
        return s.points.size() > (plot.counts ? 1 : 0);
      }))
    return "";
  std::set<double> xs, ys;
  for (const Plot::Series& series : plot.series) {
    for (const Plot::Point& p : series.points) {
      xs.insert(p.x);
      ys.insert(p.y);
      if (p.high > 0) ys.insert({p.low, p.high});
    }
  }
  const Ruler across = (plot.counts ? Ruler::AtEach : Ruler::Round)(xs, kPlotLeft, kPlotRight);
  const Ruler up = Ruler::Round(ys, kPlotBottom, kPlotTop);
  std::string svg = AxesSvg(plot, across, up);
  double x = kPlotLeft;
  double y = kPlotBottom + 54;
  for (size_t i = 0; i < plot.series.size(); ++i) {
    const std::string& name = plot.series[i].name;
    const double width = 24 + 7 * static_cast<double>(name.size());
    if (x + width > kPlotWidth && x > kPlotLeft) x = kPlotLeft, y += 17;
    svg += fmt::format(R"(<g class="s{}">{}<circle cx="{:.1f}" cy="{:.1f}" r="4"/></g>{})",
                       i % kSeriesColours, SeriesSvg(plot.series[i], across, up), x, y - 4,
                       SvgText(x + 8, y, "start", name));
    x += width;
  }
  return SvgOf(plot.title, kPlotWidth, y + 8, svg);
}

std::string DifferencesSvg(std::span<const Difference> differences) {
  if (differences.empty()) return "";
  constexpr double kLineHeight = 16;
  constexpr double kWidth = 1100;
  // The logits come after every layer.
  const auto rank = [](const Difference& d) { return d.layer < 0 ? INT64_MAX : d.layer; };
  std::map<int64_t, double> tops;
  for (const Difference& d : differences) tops[rank(d)] = 0;
  std::string svg;
  double bottom = 4;
  for (auto& [layer, top] : tops) {
    top = std::exchange(bottom, bottom + kLineHeight);
    svg += SvgText(kPlotLeft - 6, top + 12, "end",
                   layer == INT64_MAX ? "logits" : fmt::format("layer {}", layer));
  }
  const auto [first, last] = std::ranges::minmax(differences, {}, &Difference::position);
  const double step = std::min(
      64.0, (kWidth - kPlotLeft - 30) / static_cast<double>(last.position - first.position + 1));
  const auto left = [from = first.position, step](int64_t position) {
    return kPlotLeft + step * static_cast<double>(position - from);
  };
  const double largest = std::ranges::max(differences, {}, &Difference::size).size;
  for (const Difference& d : differences) {
    const double shade = d.size == 0 ? 1 : std::max(0.25, 1 + std::log10(d.size / largest) / 4);
    svg += fmt::format(
        R"(<rect class="{}" x="{:.1f}" y="{:.1f}" width="{:.1f}" height="{}" opacity="{:.2f}"><title>position {}: {:.3g}</title></rect>)",
        d.size == 0 ? "equal" : "apart", left(d.position), tops[rank(d)], step - 1, kLineHeight - 1,
        shade, WithCommas(d.position), d.size);
  }
  for (int64_t p = first.position; p <= last.position; p += std::lround(std::ceil(64 / step)))
    svg += SvgText(left(p) + step / 2, bottom + 14, "middle", WithCommas(p));
  svg += SvgText(kPlotLeft, bottom + 34, "start",
                 fmt::format("The largest difference by position and layer. Green: none. Full red: "
                             "{:.3g}. Blank: not compared.",
                             largest));
  return SvgOf("Difference by position and layer", kWidth, bottom + 42, svg);
}

}  // namespace lockstep
