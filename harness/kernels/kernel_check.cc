#include "harness/kernels/kernel_check.h"

#include "base/stopwatch.h"
#include "engine/runtime.h"
#include "harness/subject/subject.h"

namespace lockstep {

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
  KernelRow row{c.name, 0, true, HUGE_VAL, c.macs, arena.bytes()};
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
