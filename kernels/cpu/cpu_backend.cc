#include "kernels/cpu/cpu_backend.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "base/error.h"
#include "kernels/cpu/kernels.h"
#include "kernels/host_memory.h"

namespace lockstep {
namespace {

class CpuBackend final : public Backend {
 public:
  CpuBackend(cpu::RunFunction run, int64_t threads) : run_(run), pool_(threads) {}

  std::unique_ptr<Memory> Reserve(int64_t bytes) override { return ReserveHostMemory(bytes); }
  const uint8_t* Share(Bytes host) override { return host.data(); }
  void Upload(Bytes host, void* to) override {
    std::copy(host.begin(), host.end(), static_cast<uint8_t*>(to));
  }
  void Download(const void* from, std::span<uint8_t> host) override {
    std::copy_n(static_cast<const uint8_t*>(from), host.size(), host.begin());
  }
  void Run(const op::Op& operation) override {
    captured_ ? captured_->push_back(operation) : run_(operation, pool_);
  }
  std::unique_ptr<Graph> Capture(const std::function<void()>& pass) override {
    return std::make_unique<ReplayedOps>(*this, Gathered(captured_, pass));
  }

 private:
  cpu::RunFunction run_;
  cpu::ThreadPool pool_;
  std::optional<std::vector<op::Op>> captured_;
};

}  // namespace

std::vector<std::string> AvailableIsas() {
  std::vector<std::string> names;
  for (const cpu::Isa& isa : cpu::SupportedIsas()) names.emplace_back(isa.name);
  return names;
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
