// Finds the first tensor of a feed that differs from the reference's.
#ifndef LOCKSTEP_HARNESS_CASES_LOCATE_H_
#define LOCKSTEP_HARNESS_CASES_LOCATE_H_

#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "harness/cases/mismatch.h"
#include "harness/subject/subject.h"

namespace lockstep {

// Keeps all that a subject shows it during one feed.
class FeedRecord final : public Tap {
 public:
  void See(const Site& site, std::span<float> values) override;
  void See(const Site& site, std::span<int32_t> values) override;

  // Runs the reference over `tokens` from `before`. What the subject left out is not compared.
  std::optional<Mismatch> FirstMismatch(const Model& model, const State& before,
                                        std::span<const int32_t> tokens) const;

 private:
  class StageDiffer;

  std::map<std::tuple<Stage, int64_t, int64_t>, std::vector<float>> seen_;  // Ids as their bits.
};

// For a feed of `count` tokens at `start` or, with a count of 0, for a step that fed nothing.
std::string Surroundings(const Config& config, const Knobs& knobs, const Location& location,
                         int64_t start, int64_t count);

}  // namespace lockstep

#endif  // LOCKSTEP_HARNESS_CASES_LOCATE_H_
