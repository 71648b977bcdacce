#include "suites/probes/probe_comparison.h"

#include <algorithm>
#include <map>

#include "base/error.h"
#include "harness/cases/mismatch.h"
#include "suites/probes/evidence.h"
#include "suites/probes/expected_logits.h"

namespace lockstep {
namespace {

constexpr size_t kMostRowsKept = 2000;

Finding NothingToRead() {
  Finding finding;
  finding.meaning = "the engine returned no logits that this probe reads";
  finding.status = Status::kSkip;
  return finding;
}

class WithProbe final : public Comparison {
 public:
  WithProbe(Probe probe, Model model, const Knobs& knobs, int64_t length, std::string failed_before)
      : probe_(std::move(probe)),
        model_(std::move(model)),
        engine_(EngineSubject(model_, knobs)),
        // The allowed errors look ahead, to where the logits are next lit.
        length_(
            std::min(probe_.length, length + (probe_.schedules == Schedules::kFormula ? 8 : 1024))),
        failed_before_(std::move(failed_before)) {}

  Against against() const override { return Against::kProbe; }
  TextMaker text() const override {
    return [this](uint64_t seed) {
      Text& text = texts_[seed];
      if (text.empty()) text = probe_.text(seed);
      return text;
    };
  }

  std::vector<int32_t> IdsRead(const Text& text, int64_t begin, int64_t end) const override {
    return LogitsRead(probe_, text, begin, end);
  }

  void Begin() override {
    worst_ = 0;
    drafts_ = 0;
    failed_ = false;
    observed_.clear();
    for (const ReadoutGroup& group : probe_.groups) {
      std::vector<Observation>& observations = observed_.emplace_back();
      for (const Readout& readout : group.readouts) observations.push_back({&readout});
    }
  }

  std::optional<Finding> Compare(const ReturnedLogits& returned) override {
    const int64_t vocab = model_.config().vocab;
    auto found = expected_.find(returned.tokens);
    if (found == expected_.end())
      found =
          expected_.try_emplace(returned.tokens, probe_, returned.tokens, length_, *engine_, vocab)
              .first;
    rejected_.assign(returned.rejected.begin(), returned.rejected.end());
    const bool same_text = std::exchange(text_, &found->first) == &found->first;
    for (std::vector<Observation>& observations : observed_) {
      for (Observation& observation : observations) {
        if (!same_text || observation.rows.size() > kMostRowsKept) observation.rows.clear();
        Observe(returned, found->second, observation);
      }
    }
    return FirstFinding();
  }

  std::optional<Finding> CompareDraft(const ReturnedDraft& got) override {
    if (!probe_.compare_draft) return Comparison::CompareDraft(got);
    engine_->Reset();
    engine_->Feed(std::span(got.tokens).first(got.fed), Logits::kNone);
    Finding finding;
    const double nearness = probe_.compare_draft(got, engine_->MakeDraft(got.lead), finding);
    ++drafts_;
    worst_ = std::max(worst_, nearness);
    failed_ = nearness > 1;
    return failed_ ? std::optional(InViewOfEarlierFailures(finding)) : std::nullopt;
  }

  std::optional<Finding> End(CaseResult& result) override {
    const auto was_compared = [](const Observation& o) {
      return o.row_count > 0 && !o.readout->control;
    };
    if (drafts_ == 0 && std::ranges::none_of(observed_, [&](const auto& group) {
          return std::ranges::any_of(group, was_compared);
        }))
      return NothingToRead();
    double gain_error = 0;
    for (size_t g = 0; g < observed_.size() && !failed_; ++g) {
      for (Observation& observation : observed_[g]) {
        const Readout& readout = *observation.readout;
        if (readout.control || readout.gain_tolerance == 0 ||
            observation.row_count < readout.gain_rows)
          continue;
        const double error = std::abs(observation.Gain() - 1) / readout.gain_tolerance;
        gain_error = std::max(gain_error, error);
        observation.wrong |= error > 1;
      }
      if (probe_.groups[g].revision) result.revision = probe_.groups[g].revision(EvidenceOf(g));
    }
    result.nearness = std::max(worst_, gain_error);
    return failed_ ? std::nullopt : FirstFinding();
  }

 private:
  Evidence EvidenceOf(size_t group) const {
    return {model_.config(), *text_, probe_.groups[group], observed_[group], rejected_};
  }

  void Observe(const ReturnedLogits& returned, const ExpectedLogits& expected,
               Observation& observation) {
    const Readout& readout = *observation.readout;
    const int64_t vocab = model_.config().vocab;
    const int64_t end = returned.first + std::ssize(returned.rows) / vocab;
    std::vector<float> errors(readout.count);
    for (const ExpectedLogits::Row& row : expected.Rows(readout, returned.first, end)) {
      const std::span logits = returned.rows.subspan((row.position - returned.first) * vocab);
      std::vector<float> got(row.values.begin(), row.values.end());
      for (int64_t i = 0; i < readout.count; ++i) {
        if (!readout.decided || readout.decided(*text_, row.position, i))
          got[i] = logits[readout.Logit(i)] - logits[probe_.zero_logit];
        errors[i] = got[i] - row.values[i];
        const double weight = row.values[i] / (row.allowed * row.allowed);
        observation.products += weight * got[i];
        observation.squares += weight * row.values[i];
      }
      ++observation.row_count;
      const double nearness = SizeOf(readout.rule, errors) / row.allowed;
      observation.rows.push_back({row.position,
                                  returned.decoded ? row.position : returned.block_start,
                                  returned.decoded ? row.position + 1 : end, std::move(got),
                                  row.values, row.allowed, nearness});
      if (readout.control) continue;
      worst_ = std::max(worst_, nearness);
      observation.wrong |= nearness > 1;
    }
  }

  // Of the group that is wrong at the earliest position.
  std::optional<Finding> FirstFinding() {
    std::optional<size_t> first;
    int64_t earliest = 0;
    for (size_t g = 0; g < observed_.size(); ++g) {
      const Evidence evidence = EvidenceOf(g);
      const auto is_right = [](const Observation& o) { return !o.wrong && !o.readout->control; };
      if (evidence.Wrong().empty() ||
          (evidence.group.fails_together && std::ranges::any_of(evidence.all, is_right)))
        continue;
      const ObservedRow* const row = evidence.FirstWrong().second;
      const int64_t position = row == nullptr ? kMaxContext : row->position;
      if (first && position >= earliest) continue;
      first = g;
      earliest = position;
    }
    failed_ = first.has_value();
    return first ? std::optional(FindingOf(EvidenceOf(*first))) : std::nullopt;
  }

  Finding FindingOf(const Evidence& evidence) const {
    Finding finding;
    finding.mismatch.location = LocationOf(evidence);
    if (failed_before_.empty() && evidence.group.explain)
      finding.meaning = evidence.group.explain(evidence);
    if (finding.meaning.empty()) finding.meaning = WhatWasSeen(evidence);
    return InViewOfEarlierFailures(finding);
  }

  Finding InViewOfEarlierFailures(Finding finding) const {
    finding.names_mechanism = failed_before_.empty();
    if (!finding.names_mechanism)
      finding.meaning += fmt::format(", which may follow from the failure of '{}'", failed_before_);
    return finding;
  }

  static Location LocationOf(const Evidence& evidence) {
    const auto [observation, row] = evidence.FirstWrong();
    const Readout& readout = *observation->readout;
    Location location;
    location.tensor = readout.shows;
    location.layer = readout.layer;
    if (row == nullptr) {
      location.got = fmt::format("a gain of {:.3f} over {} positions", observation->Gain(),
                                 observation->row_count);
      location.expected =
          fmt::format("{:.3f} to {:.3f}", 1 - readout.gain_tolerance, 1 + readout.gain_tolerance);
      return location;
    }
    int64_t worst = 0;
    for (int64_t i = 0; i < readout.count; ++i) {
      if (std::abs(row->Excess(i)) > std::abs(row->Excess(worst))) worst = i;
    }
    location.position = row->position;
    location.element = readout.Logit(worst);
    location.got = fmt::format("{:.3g}", row->got[worst]);
    location.expected = fmt::format("{:.3g}", row->expected[worst]);
    DifferenceMap map;
    for (const ObservedRow& other : observation->rows)
      map.Add(other.position, kNone, false, other.got, other.expected);
    map.AddTo(location);
    return location;
  }

  Probe probe_;
  Model model_;
  std::unique_ptr<Subject> engine_;
  int64_t length_;
  std::string failed_before_;
  mutable std::map<uint64_t, Text> texts_;  // By seed.
  std::map<Text, ExpectedLogits> expected_;
  const Text* text_ = nullptr;                      // Of the latest logits.
  std::vector<std::vector<Observation>> observed_;  // By group.
  Text rejected_;
  int64_t drafts_ = 0;
  double worst_ = 0;
  bool failed_ = false;
};

}  // namespace

std::vector<int32_t> LogitsRead(const Probe& probe, const Text& text, int64_t begin, int64_t end) {
  std::set<int64_t> ids = {probe.zero_logit};
  for (const ReadoutGroup& group : probe.groups) {
    for (const Readout& readout : group.readouts) {
      int64_t position = begin;
      while (position < end && readout.where && !readout.where(text, position)) ++position;
      for (int64_t i = 0; position < end && i < readout.count; ++i) ids.insert(readout.Logit(i));
    }
  }
  return {ids.begin(), ids.end()};
}

std::unique_ptr<Comparison> ProbeComparison(Probe probe, const Model& model, const Knobs& knobs,
                                            int64_t length, std::string failed_before) {
  return std::make_unique<WithProbe>(std::move(probe), model, knobs, length,
                                     std::move(failed_before));
}

}  // namespace lockstep
