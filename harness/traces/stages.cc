#include "harness/traces/stages.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>
#include <set>

#include "golden/compare.h"

namespace lockstep {
namespace {

// Compares each stage with the trace's, then hands the trace's on.
class StageComparison final : public Tap {
 public:
  StageComparison(const Config& config, const Trace& trace) : config_(config) {
    for (const auto& [name, dataset] : trace.datasets) {
      const std::optional<Site> site = SiteOfDataset(name);
      if (!site) continue;
      std::vector<int64_t> shape = StageShape(config, site->stage);
      shape.insert(shape.begin(), dataset.rows());
      const StageRule rule = RuleOf(site->stage);
      if (dataset.shape != shape || site->layer >= config.layer_count() ||
          dataset.integer != (rule == StageRule::kExact || rule == StageRule::kChoice)) {
        Refuse(
            "{}: /{} holds {} of shape [{}], but this model has {} layers, and there rows of shape "
            "[{}], with no batch axis",
            trace.source, name, dataset.integer ? "integers" : "floats",
            fmt::join(dataset.shape, ", "), config.layer_count(),
            fmt::join(StageShape(config, site->stage), ", "));
      }
      if (Info(site->stage).axis == Axis::kAll &&
          dataset.rows() != std::ssize(trace.List("tokens"))) {
        Refuse("{}: /{} has {} rows, but there are {} tokens", trace.source, name, dataset.rows(),
               trace.List("tokens").size());
      }
      Given& given = given_[{site->stage, site->layer}];
      given.dataset = &dataset;
      int64_t row = 0;
      for (const int32_t number : trace.RowNumbers(name, Info(site->stage).axis))
        given.rows[number] = row++;
    }
  }

  void SeeScores(std::span<const float> scores, float magnitude) override {
    scores_.assign(scores.begin(), scores.end());
    magnitude_ = magnitude;
  }

  void See(const Site& site, std::span<float> values) override {
    const std::vector<float> theirs = Theirs<float>(site);
    if (theirs.empty()) return;
    if (StageScore* const score = ScoreIfCompared(site)) {
      const double most = Allowance(site.stage, values);
      CompareRow(*score, site, theirs, values);
      for (size_t i = 0; i < values.size(); ++i) {
        ++score->values;
        if (values[i] == theirs[i]) continue;
        ++score->unequal;
        const bool wrong = !(std::abs(values[i] - theirs[i]) <= most);
        if (wrong && score->wrong++ == 0) score->first.clear();
        if (wrong || score->rule == StageRule::kRounded) {
          Note(*score, site,
               fmt::format("element {} is {}, expected {}", i, Spell(theirs[i]), Spell(values[i])));
        }
      }
    }
    std::ranges::copy(theirs, values.begin());
    if (site.stage == Stage::kWindowKv || site.stage == Stage::kCompressedKv) {
      std::vector<float> kept = theirs;
      QuantiseRow(site.stage == Stage::kWindowKv ? Quantiser::kQ8 : Quantiser::kQ4c, kept);
      rows_on_the_grid_ = rows_on_the_grid_ && kept == theirs;
    }
  }

  void See(const Site& site, std::span<int32_t> values) override {
    const std::vector<int32_t> theirs = Theirs<int32_t>(site);
    if (theirs.empty()) return;
    const std::vector<float> scores = ChoiceScores(site);
    const auto valid = [&](int32_t id) {
      return id >= 0 && id < std::ssize(scores) && scores[id] > -kInfinity;
    };
    const std::set<int32_t> our_ids(values.begin(), values.end());
    const std::set<int32_t> their_ids(theirs.begin(), theirs.end());
    const bool choice = RuleOf(site.stage) == StageRule::kChoice;
    const bool usable =
        choice && our_ids.size() == their_ids.size() &&
        std::ranges::count_if(theirs, valid) == std::ranges::count_if(values, valid) &&
        std::ranges::all_of(theirs, [&](int32_t id) { return valid(id) || id == kNone; });
    if (StageScore* const score = ScoreIfCompared(site)) {
      score->values += std::ranges::count_if(values, [](int32_t id) { return id >= 0; });
      if (usable) {
        CompareChoice(*score, site, scores, our_ids, their_ids);
      } else if (!std::ranges::equal(values, theirs)) {
        ++score->unequal;
        ++score->wrong;
        Note(*score, site, choice ? "not a possible choice" : "other rows");
        NoteFar(*score, site, choice ? "not a possible choice" : "other rows");
      }
    }
    if (usable) std::ranges::copy(theirs, values.begin());
  }

  std::vector<StageScore> Scores() const {
    std::vector<StageScore> scores;
    scores.reserve(kStages.size());
    std::map<Stage, StageScore> all = scores_by_stage_;
    for (const auto& entry : given_) {
      const Stage stage = entry.first.first;
      if (RuleOf(stage) != StageRule::kNotCompared)
        all.try_emplace(stage, StageScore{stage, StageRule::kNotCompared, 0, 0, 0, ""});
    }
    for (const auto& [stage, score] : all) scores.push_back(score);
    return scores;
  }

 private:
  struct Given {
    const Dataset* dataset = nullptr;
    std::map<int64_t, int64_t> rows;  // By position or compressed row.
  };

  template <typename T>
  std::vector<T> Theirs(const Site& site) const {
    if (!Has(site.stage, site.layer, site.index, site.index)) return {};
    const Given& given = given_.at({site.stage, site.layer});
    const int64_t size = given.dataset->row_size();
    std::vector<T> values(size);
    for (int64_t i = 0; i < size; ++i) {
      values[i] = std::bit_cast<T>(given.dataset->words[given.rows.at(site.index) * size + i]);
    }
    return values;
  }

  bool Has(Stage stage, int64_t layer, int64_t first, int64_t last) const {
    const auto given = given_.find({stage, layer});
    for (int64_t i = std::max<int64_t>(first, 0); i <= last; ++i) {
      if (given == given_.end() || !given->second.rows.contains(i)) return false;
    }
    return true;
  }

  bool HasOfSource(Stage stage, int64_t layer) const {
    return given_.contains({stage, config_.kv_sources[config_.layers[layer].kv_source]});
  }

  bool HasCandidates(int64_t layer, int64_t p) const {
    if (!config_.layers[layer].uses_candidates) return true;
    while (!config_.layers[layer].makes_candidates) --layer;
    return Has(Stage::kCandidateBlocks, layer, p, p);
  }

  bool HasPicks(int64_t layer, int64_t p) const {
    if (config_.layers[layer].ratio == 0) return true;
    while (!config_.layers[layer].is_index_source) --layer;
    return Has(Stage::kIndexIds, layer, p, p) && HasOfSource(Stage::kCompressedKv, layer);
  }

  // A trace may hold a stage at more positions than the stage's inputs.
  bool HasInputs(const Site& site) const {
    const int64_t n = site.layer;
    const int64_t p = site.index;
    const auto has = [&](Stage stage, int64_t layer) { return Has(stage, layer, p, p); };
    const auto has_output_of = [&](int64_t layer) {
      return layer < 0 || (has(Stage::kStreamIn, layer) && has(Stage::kAttnOut, layer) &&
                           has(Stage::kMoeOut, layer));
    };
    switch (site.stage) {
      case Stage::kEngramRows:
        return true;
      case Stage::kStreamIn:
        return has_output_of(n - 1);
      case Stage::kQ:
      case Stage::kWindowKv:
        return has(Stage::kAttnIn, n);
      case Stage::kCandidateBlocks:
      case Stage::kIndexIds:
        return has(Stage::kAttnIn, n) && HasOfSource(Stage::kIndexK, n) && HasCandidates(n, p);
      case Stage::kFfnPre:
      case Stage::kFfnPost:
      case Stage::kFfnComb:
      case Stage::kMoeIn:
        return has(Stage::kStreamIn, n) && has(Stage::kAttnOut, n);
      case Stage::kIndexK:
      case Stage::kCompressedKv:
        return Has(Stage::kAttnIn, n, p * config_.layers[n].ratio,
                   (p + 1) * config_.layers[n].ratio - 1);
      case Stage::kAttnHeads:
        return has(Stage::kQ, n) && Has(Stage::kWindowKv, n, p - config_.window + 1, p) &&
               HasPicks(n, p);
      case Stage::kAttnOut:
        return has(Stage::kAttnHeads, n);
      case Stage::kExpertIds:
      case Stage::kExpertWeights:
      case Stage::kMoeOut:
        return has(Stage::kMoeIn, n);
      case Stage::kFinalStream:
        return has_output_of(config_.layer_count() - 1);
      case Stage::kFinalHidden:
        return has(Stage::kFinalStream, kNone);
      case Stage::kLogits:
        return has(Stage::kFinalHidden, kNone);
      default:
        return has(Stage::kStreamIn, n);
    }
  }

  StageScore* ScoreIfCompared(const Site& site) {
    const StageRule rule = RuleOf(site.stage);
    if (rule == StageRule::kNotCompared || !HasInputs(site)) return nullptr;
    return &scores_by_stage_.try_emplace(site.stage, StageScore{site.stage, rule, 0, 0, 0, ""})
                .first->second;
  }

  std::vector<float> ChoiceScores(const Site& site) const {
    if (site.stage != Stage::kCandidateBlocks) return scores_;
    std::vector<float> best(DivideUp(std::ssize(scores_), config_.candidate_block_size),
                            -kInfinity);
    for (int64_t row = 0; row < std::ssize(scores_); ++row) {
      float& block = best[row / config_.candidate_block_size];
      block = std::max(block, scores_[row]);
    }
    if (!best.empty()) best.back() = kInfinity;
    return best;
  }

  void CompareChoice(StageScore& score, const Site& site, const std::vector<float>& scores,
                     const std::set<int32_t>& ours, const std::set<int32_t>& theirs) const {
    float cut = kInfinity;
    for (const int32_t id : ours) cut = id < 0 ? cut : std::min(cut, scores[id]);
    // The vendor's sample code rounds each head's term of an index score, but no routing score.
    const double slack = site.stage == Stage::kExpertIds ? kCloseEnough : kBf16Step * magnitude_;
    std::vector<int32_t> differing;
    std::ranges::set_symmetric_difference(ours, theirs, std::back_inserter(differing));
    for (const int32_t id : differing) {
      score.unequal += ours.contains(id) ? 1 : 0;
      if (std::abs(scores[id] - cut) < slack) continue;
      ++score.wrong;
      const std::string what = fmt::format("{} is {}chosen with a score of {}, where the cut is {}",
                                           id, ours.contains(id) ? "not " : "", scores[id], cut);
      Note(score, site, what);
      // Without its quantisers, the indexer's terms move by up to a third.
      if (!(std::abs(scores[id] - cut) <
            (site.stage == Stage::kExpertIds ? 0.02 : 0.5 * magnitude_)))
        NoteFar(score, site, what);
    }
  }

  void CompareRow(StageScore& score, const Site& site, std::span<const float> theirs,
                  std::span<const float> ours) {
    double error = 0;
    double size = 1e-30;
    for (size_t i = 0; i < ours.size(); ++i) {
      error += std::pow(double{theirs[i]} - ours[i], 2);
      size += std::pow(double{ours[i]}, 2);
    }
    const double distance = std::sqrt(error / size);
    score.worst_row = std::max(score.worst_row, distance);
    if (!(distance <= RowAllowance(site.stage, rows_on_the_grid_)))
      NoteFar(score, site, fmt::format("the row is off by {:.0f}%", 100 * distance));
  }

  static std::string Place(const Site& site) {
    return fmt::format("{}, {} {}", DatasetName(site.stage, site.layer),
                       Info(site.stage).axis == Axis::kRows ? "compressed row" : "position",
                       site.index);
  }

  static void NoteFar(StageScore& score, const Site& site, const std::string& what) {
    if (score.far_rows++ == 0) score.first_far = Place(site) + ": " + what;
  }

  static void Note(StageScore& score, const Site& site, const std::string& what) {
    if (!score.first.empty()) return;
    score.first = Place(site) + ": " + what;
  }

  const Config& config_;
  std::map<std::pair<Stage, int64_t>, Given> given_;
  std::map<Stage, StageScore> scores_by_stage_;
  std::vector<float> scores_;
  float magnitude_ = 0;
  bool rows_on_the_grid_ = true;
};

}  // namespace

std::vector<StageScore> CompareStages(const Model& model, const Trace& trace) {
  StageComparison comparison(model.config(), trace);
  const auto reference = ReferenceSubject(model, {}, Numerics::kPublished);
  reference->Watch(&comparison);
  reference->Feed(trace.List("tokens"), Logits::kNone);
  return comparison.Scores();
}

}  // namespace lockstep
