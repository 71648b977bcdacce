// Each operation of the back end by itself, on seeded data of the sizes that a model gives it.
#ifndef LOCKSTEP_HARNESS_KERNELS_KERNEL_CASES_H_
#define LOCKSTEP_HARNESS_KERNELS_KERNEL_CASES_H_

#include <functional>
#include <list>
#include <memory>
#include <string>
#include <vector>

#include "kernels/backend.h"
#include "model/config.h"
#include "model/random.h"

namespace lockstep {

// Buffers in a back end. The same calls give the same contents in any.
class Arena {
 public:
  explicit Arena(Backend& backend) : backend_(backend) {}

  // Values that have been through Q8, as the inputs of products have.
  op::Out Floats(int64_t rows, int64_t width);
  op::PackedOut Packed(Quantiser quantiser, int64_t rows, int64_t width);
  op::IdsOut Ids(int64_t rows, int64_t width,
                 const std::function<int64_t(int64_t row, int64_t column)>& id);
  // The ids are `first`, `first` + `step`, and so on.
  int32_t* Steps(int64_t count, int64_t first, int64_t step);
  // The end of `name` decides the size of the values, as in a synthetic checkpoint.
  Matrix Weight(const std::string& name, Format format, int64_t rows, int64_t cols);
  const Matrix* Experts(int64_t count, int64_t rows, int64_t cols);

  int64_t bytes() const;
  // Puts back what the buffers held at first. Weights never change.
  void Refill();
  // What they hold now.
  std::vector<std::vector<uint8_t>> Contents() const;

 private:
  struct Buffer {
    std::unique_ptr<Memory> memory;
    std::vector<uint8_t> first;
  };

  template <typename T>
  Rows<T> Hold(const std::vector<T>& values, int64_t rows, int64_t width);

  Backend& backend_;
  Random random_{0, "arena"};
  std::vector<Buffer> buffers_;
  std::list<std::vector<uint8_t>> weights_;
  std::vector<std::unique_ptr<Memory>> tables_;
};

struct KernelCase {
  std::string name;
  int64_t macs;  // Multiply-adds, if they are most of its work.
  std::function<op::Op(Arena&)> make;
  int64_t unread_bytes = 0;  // Of its buffers and weights.
};

// For a block of `tokens` that ends at `context`. It has at most `most_experts`.
std::vector<KernelCase> KernelCases(const Config& config, int64_t tokens, int64_t context,
                                    int64_t most_experts);
// The indexer's case alone: `tokens` queries that each see `keys` keys.
op::Pick MakePick(Arena& arena, const Config& config, int64_t tokens, int64_t keys,
                  op::Pick::Candidates mode);

}  // namespace lockstep

#endif  // LOCKSTEP_HARNESS_KERNELS_KERNEL_CASES_H_
