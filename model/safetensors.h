// The safetensors container: one mapped file, and the header of a file to write.
#ifndef LOCKSTEP_MODEL_SAFETENSORS_H_
#define LOCKSTEP_MODEL_SAFETENSORS_H_

#include <cstdint>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "base/files.h"

namespace lockstep {

struct TensorInfo {
  std::string name;
  std::string type;
  std::vector<int64_t> shape;
  int64_t bytes = 0;
};

struct StoredTensor {
  TensorInfo info;
  const uint8_t* data = nullptr;
};

// Reads only the header. Every tensor is known to lie inside the file.
class SafetensorsFile {
 public:
  explicit SafetensorsFile(const Path& path);

  const MappedFile& file() const { return file_; }
  const std::map<std::string, StoredTensor>& tensors() const { return tensors_; }

 private:
  MappedFile file_;
  std::map<std::string, StoredTensor> tensors_;
};

// All that comes before the data of a file that holds `tensors` end to end.
std::string SafetensorsHeader(std::span<const TensorInfo> tensors);

}  // namespace lockstep

#endif  // LOCKSTEP_MODEL_SAFETENSORS_H_
