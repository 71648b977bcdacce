#include "harness/kernels/kernel_check.h"

#include <algorithm>

#include "base/stopwatch.h"
#include "engine/runtime.h"
#include "harness/subject/subject.h"
#include "kernels/cuda/launches.h"

namespace lockstep {
namespace {

constexpr int64_t kA100Multiprocessors = 108;

// Each launch gets its part of the operation's work, and of the bytes that it must move at least
// once.
std::vector<LaunchRow> LaunchesOf(const op::Op& operation, const KernelRow& whole,
                                  int64_t multiprocessors) {
  const std::unique_ptr<cuda::Device> device = cuda::OpenSimulator(false, 1);
  cuda::Scratch scratch(*device);
  std::vector<LaunchRow> rows;
  cuda::PlanLaunches(operation, multiprocessors, scratch, [&](const cuda::Launch& launch) {
    LaunchRow row{std::string(cuda::kKernelNames[launch.kernel.index()]), launch.blocks,
                  launch.threads, whole.bytes, whole.macs};
    if (std::holds_alternative<op::Attend>(operation)) row.macs /= 2;
    if (const auto* pick = std::get_if<op::Pick>(&operation)) {
      const int64_t score_bytes = 4 * whole.macs / (pick->head_weights.width * pick->key_dim);
      const int64_t query_bytes = pick->queries.count * pick->queries.width;
      row.on_bytes = std::holds_alternative<cuda::ScoreKeys>(launch.kernel);
      row.macs = row.on_bytes ? whole.macs : 0;
      row.bytes = row.on_bytes ? whole.bytes + score_bytes
                  : std::holds_alternative<cuda::SelectKeys>(launch.kernel) ? score_bytes
                                                                            : query_bytes;
    }
    if (launch.blocks > 0) rows.push_back(row);
  });
  // The queries may go in several turns, for lack of scratch memory.
  const int64_t turns =
      rows.empty() ? 1 : std::ranges::count(rows, rows[0].kernel, &LaunchRow::kernel);
  for (LaunchRow& row : rows) row.bytes /= turns, row.macs /= turns;
  return rows;
}

}  // namespace

void AddDevices(const Knobs& knobs, KernelsReport& report) {
  const std::optional<DeviceLimits> limits = MakeBackend(knobs)->Limits();
  report.estimated = !limits;
  if (limits) return report.devices.push_back(*limits);
  // From NVIDIA's data sheets for the SXM boards with 80 GB.
  report.devices = {{"A100", kA100Multiprocessors, 2.039e12, 9.75e12, 39e12},
                    {"H100", 132, 3.35e12, 33.5e12, 67e12}};
}

KernelRow CheckKernel(const KernelCase& c, const Knobs& knobs, int64_t runs) {
  // The CPU's vector kernels are compared with its scalar ones.
  Knobs trusted = OnThisCpu(knobs);
  trusted.isa = knobs.backend == "cpu" ? "scalar" : "best";
  const auto cpu = MakeBackend(trusted);
  Arena theirs(*cpu);
  cpu->Run(c.make(theirs));
  const auto expected = theirs.Contents();

  const auto backend = MakeBackend(knobs);
  Arena arena(*backend);
  const op::Op operation = c.make(arena);
  KernelRow row{c.name, 0, true, HUGE_VAL, c.macs, arena.bytes() - c.unread_bytes};
  const std::optional<DeviceLimits> limits = backend->Limits();
  row.launches =
      LaunchesOf(operation, row, limits ? limits->multiprocessors : kA100Multiprocessors);
  for (int64_t run = 0; run < runs && row.right; ++run) {
    arena.Refill();
    backend->Download(nullptr, {});
    const std::optional<DeviceUse> before = backend->Use();
    const Stopwatch stopwatch;
    backend->Run(operation);
    backend->Download(nullptr, {});
    row.seconds =
        std::min(row.seconds, before ? backend->Use().value().busy_seconds - before->busy_seconds
                                     : stopwatch.seconds());
    row.right = arena.Contents() == expected;
  }
  return row;
}

}  // namespace lockstep
