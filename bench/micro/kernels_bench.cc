// Each kernel at the released shape, on one thread. The bits of what was timed must be those of the
// scalar back end.
#include <cblas.h>
#include <fmt/format.h>

#include <algorithm>

#include "base/json.h"
#include "bench/micro/row_by_row.h"
#include "bench/micro/side_by_side.h"
#include "harness/kernels/kernel_cases.h"
#include "harness/subject/subject.h"
#include "kernels/cpu/cpu_backend.h"
#include "model/presets.h"
#include "model/synth.h"

namespace lockstep {
namespace {

constexpr int64_t kKernelContext = 32768;
constexpr int64_t kKernelExperts = 12;
constexpr double kGiga = 1e9;

// An operation with its buffers.
struct Staged {
  Staged(const std::string& isa, int64_t threads, const std::function<op::Op(Arena&)>& make)
      : backend(MakeCpuBackend(isa, threads)), arena(*backend), operation(make(arena)) {}

  TimedTask Enter(int64_t work) {
    return {[this] { backend->Run(operation); }, static_cast<double>(work),
            [this] { arena.Refill(); }};
  }

  std::unique_ptr<Backend> backend;
  Arena arena;
  op::Op operation;
};

bool AgreesWithScalar(const Staged& timed, const std::function<op::Op(Arena&)>& make) {
  const Staged scalar("scalar", AvailableCores(), make);
  scalar.backend->Run(scalar.operation);
  return scalar.arena.Contents() == timed.arena.Contents();
}

bool RaceKernel(benchmark::State& state, const std::string& isa, const KernelCase& c) {
  Staged staged(isa, 1, c.make);
  const int64_t bytes = staged.arena.bytes();
  const TimedTask peak = c.macs == 0                                          ? Bandwidth()
                         : std::holds_alternative<op::Pick>(staged.operation) ? BytePeak(isa)
                                                                              : ProductPeak(isa);
  TimedTask kernel = staged.Enter(c.macs == 0 ? bytes : c.macs);
  // Otherwise a small buffer would come from a cache, faster than memory allows.
  if (c.macs == 0) kernel.prepare = [refill = kernel.prepare] { refill(), EmptyCaches(); };
  const std::vector<double> rates = TimeSideBySide(state, {kernel, peak});
  state.counters[c.macs == 0 ? "GB/s" : "GMAC/s"] = rates[0] / kGiga;
  ReportShare(state, c.macs == 0 ? "of_bandwidth" : "of_peak", rates[0] / rates[1]);
  return AgreesWithScalar(staged, c.make);
}

// The scalar back end is too slow for all of a large product, so it does some rows of it again.
bool SomeRowsAgree(const op::Product& product) {
  const auto scalar = MakeCpuBackend("scalar", AvailableCores());
  std::vector<float> expected(product.y.width);
  for (const int64_t row : {int64_t{0}, product.y.count / 2, product.y.count - 1}) {
    scalar->Run(op::Product{product.weight,
                            1,
                            product.round,
                            product.x.From(row).First(1),
                            {expected.data(), 1, product.y.width, product.y.width}});
    if (!std::ranges::equal(BytesOf(expected), BytesOf(std::span(product.y[row], expected.size()))))
      return false;
  }
  return true;
}

bool RaceOpenBlas(benchmark::State& state, const std::string& isa, Format format, int tokens,
                  int outputs, int cols) {
  Staged staged(isa, 1, [&](Arena& a) {
    return op::Product{a.Weight("w1.weight", format, outputs, cols), 1, true,
                       a.Floats(tokens, cols), a.Floats(tokens, outputs)};
  });
  const auto& product = std::get<op::Product>(staged.operation);
  const int64_t weights = product.weight.rows * cols;
  std::vector<float> unpacked(weights), y(product.y.count * outputs);
  for (int64_t row = 0; row < outputs; ++row)
    product.weight.ReadRow(row, std::span(unpacked).subspan(row * cols, cols));
  openblas_set_num_threads(1);
  const auto blas = [&] {
    tokens == 1 ? cblas_sgemv(CblasRowMajor, CblasNoTrans, outputs, cols, 1, unpacked.data(), cols,
                              product.x.data, 1, 0, y.data(), 1)
                : cblas_sgemm(CblasRowMajor, CblasNoTrans, CblasTrans, tokens, outputs, cols, 1,
                              product.x.data, cols, unpacked.data(), cols, 0, y.data(), outputs);
  };
  // Reading the memory also empties the caches for the next iteration.
  const std::vector<double> rates =
      TimeSideBySide(state, {staged.Enter(tokens * weights),
                             {blas, static_cast<double>(tokens * weights)},
                             FmaPeak(isa),
                             Bandwidth(),
                             ProductPeak(isa)});
  const auto bytes_per_mac =
      static_cast<double>(product.weight.value_bytes() + product.weight.scale_bytes()) /
      static_cast<double>(tokens * weights);
  state.counters["GMAC/s"] = rates[0] / kGiga;
  state.counters["of_openblas"] = rates[0] / rates[1];
  state.counters["of_fma_peak"] = rates[0] / rates[2];
  ReportShare(state, "of_bandwidth", rates[0] * bytes_per_mac / rates[3]);
  ReportShare(state, "of_peak", rates[0] / rates[4]);
  return SomeRowsAgree(product);
}

bool RaceRowByRow(benchmark::State& state, const std::string& isa, const Config& config,
                  int64_t queries, int64_t keys) {
  Staged staged(isa, 1, [&](Arena& a) {
    return MakePick(a, config, queries, keys, op::Pick::Candidates::kIgnore);
  });
  const auto& pick = std::get<op::Pick>(staged.operation);
  RowByRow plain(pick);
  const std::vector<double> rates =
      TimeSideBySide(state, {staged.Enter(queries * keys),
                             {[&] { plain.Run(); }, static_cast<double>(queries * keys)},
                             BytePeak(isa)});
  state.counters["Gpairs/s"] = rates[0] / kGiga;
  state.counters["of_row_by_row"] = rates[0] / rates[1];
  // With few heads, the bound spares most of the work, so that a share would mean nothing.
  if (config.index_heads > 2)
    ReportShare(state, "of_peak",
                rates[0] * static_cast<double>(config.index_heads * config.index_dim) / rates[2]);
  return std::ranges::equal(plain.picks(), std::span(pick.picks.data, plain.picks().size()));
}

}  // namespace

void AddKernelComparisons(const Knobs& knobs) {
  const std::string isa = knobs.isa == "best" ? AvailableIsas().front() : knobs.isa;
  AddComparison("machine", 9, [=](benchmark::State& state) {
    const std::vector<double> rates =
        TimeSideBySide(state, {FmaPeak(isa), BytePeak(isa), Bandwidth(), ProductPeak(isa)});
    state.counters = {{"fma_GMAC/s", rates[0] / kGiga},
                      {"byte_GMAC/s", rates[1] / kGiga},
                      {"product_GMAC/s", rates[3] / kGiga},
                      {"GB/s", rates[2] / kGiga}};
    return true;
  });
  const Config released = ConfigOfShape(ReleasedShape());
  for (const int64_t tokens : {1, 64}) {
    for (const KernelCase& c : KernelCases(released, tokens, kKernelContext, kKernelExperts))
      AddComparison(fmt::format("kernel/{}/tokens:{}", c.name, tokens), 7,
                    [=](benchmark::State& state) { return RaceKernel(state, isa, c); });
  }
  // An expert's columns, and as many outputs as make even fp4 weights larger than the last cache.
  int64_t cache_bytes = 32 << 20;
  for (const auto& cache : benchmark::CPUInfo::Get().caches)
    cache_bytes = std::max<int64_t>(cache_bytes, cache.size);
  const auto cols = static_cast<int>(released.hidden);
  const auto outputs = static_cast<int>(RoundUp(3 * cache_bytes / cols, 256));
  for (const Format format : {Format::kFp8, Format::kFp4}) {
    for (const int tokens : {1, 4, 16, 128, 512}) {
      AddComparison(
          fmt::format("openblas/{}/rows:{}", format == Format::kFp8 ? "fp8" : "fp4", tokens),
          tokens < 128 ? 10 : 5, [=](benchmark::State& state) {
            return RaceOpenBlas(state, isa, format, tokens, outputs, cols);
          });
    }
  }
  for (const int64_t queries : {1, 128}) {
    AddComparison(fmt::format("indexer/toy/queries:{}", queries), 7, [=](benchmark::State& state) {
      return RaceRowByRow(state, isa, OpenModel("toy", Revision::k1017, knobs).config(), queries,
                          1 << 19);
    });
    AddComparison(fmt::format("indexer/released/queries:{}", queries), 5,
                  [=](benchmark::State& state) {
                    return RaceRowByRow(state, isa, released, queries, 1 << 16);
                  });
  }
}

}  // namespace lockstep
