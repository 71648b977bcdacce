// One thread's temporary memory during one task.
#ifndef LOCKSTEP_KERNELS_CPU_SCRATCH_H_
#define LOCKSTEP_KERNELS_CPU_SCRATCH_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <new>
#include <vector>

namespace lockstep::cpu {

// The n-th Take() of every task is served by the same allocation, so after the first pass of a
// given size nothing is allocated.
class Scratch {
 public:
  // Aligned for any vector, holding anything, and valid until Clear().
  template <typename T>
  T* Take(int64_t count) {
    if (taken_ == blocks_.size()) blocks_.emplace_back();
    Block& block = blocks_[taken_++];
    const size_t bytes =
        count * sizeof(T);  // NOLINT(bugprone-sizeof-expression): T may be a pointer.
    if (bytes > block.bytes) {
      block = {};
      block.data.reset(::operator new(bytes, kAlignment));
      block.bytes = bytes;
    }
    return static_cast<T*>(block.data.get());
  }

  void Clear() { taken_ = 0; }

 private:
  static constexpr std::align_val_t kAlignment{64};
  struct Free {
    void operator()(void* data) const { ::operator delete(data, kAlignment); }
  };
  struct Block {
    std::unique_ptr<void, Free> data;
    size_t bytes = 0;
  };

  std::vector<Block> blocks_;
  size_t taken_ = 0;
};

}  // namespace lockstep::cpu

#endif  // LOCKSTEP_KERNELS_CPU_SCRATCH_H_
