#include "kernels/cpu/cpu_backend.h"

#include <fmt/format.h>
#include <sanitizer/asan_interface.h>
#include <sched.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <thread>

#include "kernels/cpu/kernels.h"
#include "model/error.h"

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
      Refuse("out of memory: cannot commit {} more bytes", more);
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

class CpuBackend final : public Backend {
 public:
  CpuBackend(cpu::RunFunction run, int64_t threads) : run_(run), pool_(threads) {}

  std::unique_ptr<Memory> Reserve(int64_t bytes) override {
    return std::make_unique<HostMemory>(bytes);
  }
  const uint8_t* Share(Bytes host) override { return host.data(); }
  void Upload(Bytes host, void* to) override {
    std::copy(host.begin(), host.end(), static_cast<uint8_t*>(to));
  }
  void Download(const void* from, std::span<uint8_t> host) override {
    std::copy_n(static_cast<const uint8_t*>(from), host.size(), host.begin());
  }
  void Run(const op::Op& operation) override { run_(operation, pool_); }

 private:
  cpu::RunFunction run_;
  cpu::ThreadPool pool_;
};

}  // namespace

std::vector<std::string> AvailableIsas() {
  std::vector<std::string> names;
  for (const cpu::Isa& isa : cpu::SupportedIsas()) names.emplace_back(isa.name);
  return names;
}

int64_t AvailableCores() {
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof(cores), &cores) == 0) return CPU_COUNT(&cores);
  return std::max(1U, std::thread::hardware_concurrency());
}

std::unique_ptr<Backend> MakeCpuBackend(const std::string& isa, int64_t threads) {
  for (const cpu::Isa& supported : cpu::SupportedIsas()) {
    if (isa == "best" || isa == supported.name) {
      return std::make_unique<CpuBackend>(supported.run, threads);
    }
  }
  Refuse("this CPU cannot run '{}'; it has {}", Excerpt(isa), fmt::join(AvailableIsas(), ", "));
}

}  // namespace lockstep
