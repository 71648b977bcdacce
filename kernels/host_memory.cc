#include "kernels/host_memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include "base/error.h"

#if __has_include(<sanitizer/asan_interface.h>)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(address, size)
#define ASAN_UNPOISON_MEMORY_REGION(address, size)
#endif

namespace lockstep {
namespace {

// Uncommitted pages fault when touched, and one page past the end is never committed.
class HostMemory final : public Memory {
 public:
  explicit HostMemory(int64_t bytes)
      : reserved_(bytes), mapped_(WholePages(bytes + 1) + WholePages(1)) {
    void* const address = mmap(nullptr, mapped_, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (address == MAP_FAILED) {  // NOLINT(performance-no-int-to-ptr)
      Refuse("out of address space: cannot reserve {} bytes", bytes);
    }
    data_ = static_cast<uint8_t*>(address);
  }
  HostMemory(const HostMemory&) = delete;
  HostMemory& operator=(const HostMemory&) = delete;
  ~HostMemory() override {
    ASAN_UNPOISON_MEMORY_REGION(data_ + committed_, WholePages(committed_) - committed_);
    munmap(data_, mapped_);
  }

  uint8_t* data() const override { return data_; }

  void Commit(int64_t bytes) override {
    LOCKSTEP_ASSERT(bytes <= reserved_);
    if (bytes <= committed_) return;
    const int64_t had = WholePages(committed_);
    const int64_t more = WholePages(bytes) - had;
    if (more > 0 && mprotect(data_ + had, more, PROT_READ | PROT_WRITE) != 0) {
      throw ResourceError(fmt::format("out of memory: cannot commit {} more bytes", more));
    }
    ASAN_UNPOISON_MEMORY_REGION(data_ + committed_, had - committed_);
    committed_ = bytes;
    ASAN_POISON_MEMORY_REGION(data_ + bytes, WholePages(bytes) - bytes);
  }

 private:
  static int64_t WholePages(int64_t bytes) { return RoundUp(bytes, sysconf(_SC_PAGESIZE)); }

  int64_t reserved_;
  int64_t mapped_;
  int64_t committed_ = 0;
  uint8_t* data_ = nullptr;
};

}  // namespace

std::unique_ptr<Memory> ReserveHostMemory(int64_t bytes) {
  return std::make_unique<HostMemory>(bytes);
}

}  // namespace lockstep
