#include "golden/npy.h"

#include <fmt/core.h>

#include "model/maths.h"

namespace lockstep {

void WriteNpy(std::span<const float> values, int64_t columns, OverwrittenFile& file) {
  // The magic, version 1.0, and room for the length of the text that follows.
  std::string header("\x93NUMPY\x01\x00\x00\x00", 10);
  header += fmt::format("{{'descr': '<f4', 'fortran_order': False, 'shape': ({}, {}), }}",
                        std::ssize(values) / columns, columns);
  header.resize(RoundUp(std::ssize(header) + 1, 64), ' ');
  header.back() = '\n';
  header[8] = static_cast<char>(header.size() - 10);
  file.Write({BytesOf(header), BytesOf(values)});
}

}  // namespace lockstep
