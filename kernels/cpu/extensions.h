// Instructions that only some CPUs with AVX-512 have.
#ifndef LOCKSTEP_KERNELS_CPU_EXTENSIONS_H_
#define LOCKSTEP_KERNELS_CPU_EXTENSIONS_H_

namespace lockstep::cpu {

struct Extensions {
  bool vnni = false;
  bool bf16 = false;  // With VBMI's permutations of bytes.
};

// `bf16` is set only if this CPU's vdpbf16ps has given the bits of two fused multiply-adds.
Extensions SupportedExtensions();

// Whether vdpbf16ps is known to be faster than fused multiply-adds on this CPU.
bool Bf16IsFast();

}  // namespace lockstep::cpu

#endif  // LOCKSTEP_KERNELS_CPU_EXTENSIONS_H_
