#include "harness/protocol/named_logits.h"

#include <algorithm>

namespace lockstep {

std::vector<int32_t> SampleOfIds(int64_t vocab) {
  std::vector<int32_t> ids(std::min(vocab, kMostNamedLogits));
  for (int64_t i = 0; i < std::ssize(ids); ++i)
    ids[i] = static_cast<int32_t>((i + 1) * vocab / std::ssize(ids) - 1);
  return ids;
}

std::vector<float> SelectLogits(std::span<const float> rows, int64_t vocab,
                                std::span<const int32_t> ids) {
  if (ids.empty()) return {rows.begin(), rows.end()};
  std::vector<float> selected;
  for (; !rows.empty(); rows = rows.subspan(vocab)) {
    for (const int32_t id : ids) selected.push_back(rows[id]);
  }
  return selected;
}

}  // namespace lockstep
