// The k highest of a stream of scores, in memory that does not grow with the stream.
#ifndef LOCKSTEP_KERNELS_CPU_BEST_H_
#define LOCKSTEP_KERNELS_CPU_BEST_H_

#include <algorithm>
#include <bit>
#include <cstdint>
#include <functional>

#include "model/maths.h"

namespace lockstep::cpu {

// Ids must be offered in ascending order. An equal score then never displaces an earlier one,
// which is the model's rule for ties.
class Best {
 public:
  static int64_t Capacity(int64_t k) { return 2 * k + 32; }

  // `entries` has room for Capacity(k).
  Best(int64_t k, uint64_t* entries) : k_(k), entries_(entries) {}

  // A score at or below this cannot change the result.
  float threshold() const { return threshold_; }

  // An id that is offered again at once keeps the higher of its scores.
  void Offer(float score, int32_t id) {
    if (!(score > threshold_)) return;
    const uint64_t entry = Entry(score, id);
    if (size_ > 0 && Id(entries_[size_ - 1]) == id) {
      entries_[size_ - 1] = std::max(entries_[size_ - 1], entry);
      return;
    }
    if (size_ == Capacity(k_)) Prune();
    entries_[size_++] = entry;
  }

  struct Result {
    float margin = kInfinity;  // The lowest score kept, less the highest dropped.
    float cut = 0;             // The lowest score kept, if one was dropped.
  };

  // Writes k numbers: the ids in ascending order, then -1.
  Result Finish(int32_t* ids) {
    Result result;
    if (size_ > k_) {
      Prune();
      size_ = k_;
      result.cut = Score(*std::min_element(entries_, entries_ + k_));
      result.margin = result.cut - threshold_;
    }
    std::transform(entries_, entries_ + size_, ids, Id);
    std::sort(ids, ids + size_);
    std::fill(ids + size_, ids + k_, -1);
    return result;
  }

 private:
  // A better entry is a greater number.
  static uint64_t Entry(float score, int32_t id) {
    const auto bits = std::bit_cast<uint32_t>(score);
    return uint64_t{bits >> 31 != 0 ? ~bits : bits | 1U << 31} << 32 | ~static_cast<uint32_t>(id);
  }
  static int32_t Id(uint64_t entry) { return static_cast<int32_t>(~entry); }
  static float Score(uint64_t entry) {
    const auto bits = static_cast<uint32_t>(entry >> 32);
    return std::bit_cast<float>(bits >> 31 != 0 ? bits & ~(1U << 31) : ~bits);
  }

  // Keeps one more than k, for the margin.
  void Prune() {
    std::nth_element(entries_, entries_ + k_, entries_ + size_, std::greater<>());
    size_ = k_ + 1;
    threshold_ = Score(entries_[k_]);
  }

  int64_t k_;
  uint64_t* entries_;
  int64_t size_ = 0;
  float threshold_ = -kInfinity;
};

}  // namespace lockstep::cpu

#endif  // LOCKSTEP_KERNELS_CPU_BEST_H_
