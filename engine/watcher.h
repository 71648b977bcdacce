// Shows a pass's buffers to its tap. It only downloads, so it cannot change a result.
#ifndef LOCKSTEP_ENGINE_WATCHER_H_
#define LOCKSTEP_ENGINE_WATCHER_H_

#include <vector>

#include "engine/forward.h"

namespace lockstep {

// Without a tap, does nothing.
class Watcher {
 public:
  Watcher(const Block& block, int64_t layer) : block_(block), layer_(layer) {}

  // `rows` belong to the last tokens of the block.
  template <typename T>
  void See(Stage stage, const Rows<T>& rows) const {
    if (block_.tap == nullptr) return;
    std::vector<T> values(rows.width);
    const int64_t first = block_.plan.start + block_.plan.length - rows.count;
    for (int64_t i = 0; i < rows.count; ++i) {
      block_.backend.Download(rows[i], WritableBytesOf(values));
      block_.tap->See({stage, layer_, first + i}, values);
    }
  }

  // Row i of `packed` is compressed row numbers[i], unless that is negative.
  void SeePacked(Stage stage, Quantiser quantiser, int64_t width, const op::PackedIn& packed,
                 const std::vector<int32_t>& numbers) const {
    if (block_.tap == nullptr) return;
    std::vector<uint8_t> bytes(packed.width);
    std::vector<float> values(width);
    for (int64_t i = 0; i < packed.count; ++i) {
      if (numbers[i] < 0) continue;
      block_.backend.Download(packed[i], bytes);
      UnpackRow(quantiser, bytes.data(), values);
      block_.tap->See({stage, layer_, numbers[i]}, values);
    }
  }

 private:
  const Block& block_;
  int64_t layer_;
};

}  // namespace lockstep

#endif  // LOCKSTEP_ENGINE_WATCHER_H_
