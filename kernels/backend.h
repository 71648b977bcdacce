// A back end owns the buffers and runs the operations. To watch or disturb a pass, wrap one.
#ifndef LOCKSTEP_KERNELS_BACKEND_H_
#define LOCKSTEP_KERNELS_BACKEND_H_

#include <memory>
#include <span>

#include "kernels/ops.h"
#include "model/files.h"

namespace lockstep {

// A range of addresses that never moves. Only its committed start may be touched.
class Memory {
 public:
  virtual ~Memory() = default;

  virtual uint8_t* data() const = 0;
  // Makes at least the first `bytes` usable, and keeps what they hold. New bytes hold anything.
  // Throws an InputError, and changes nothing, if memory has run out.
  virtual void Commit(int64_t bytes) = 0;
};

// Used by one thread at a time. Calls take effect in order, but only Download(), even of no
// bytes, and the end of a Memory wait for them.
class Backend {
 public:
  virtual ~Backend() = default;

  virtual std::unique_ptr<Memory> Reserve(int64_t bytes) = 0;
  // Where operations can read these constant bytes, which outlive the back end.
  virtual const uint8_t* Share(Bytes host) = 0;

  // Is done with `host` when it returns.
  virtual void Upload(Bytes host, void* to) = 0;
  virtual void Download(const void* from, std::span<uint8_t> host) = 0;
  virtual void Run(const op::Op& operation) = 0;
};

}  // namespace lockstep

#endif  // LOCKSTEP_KERNELS_BACKEND_H_
