#include "harness/cases/tampering.h"

#include <functional>
#include <limits>

#include "base/error.h"

namespace lockstep {

void WriteDamagedCopy(const Path& snapshot, const Path& copy) {
  std::string bytes = ReadFile(snapshot, std::numeric_limits<int64_t>::max());
  if (!bytes.empty()) bytes[bytes.size() - std::min<size_t>(bytes.size(), 20)] ^= 1;
  WriteFile(copy, bytes);
}

Model TwinOf(const Model& model, const Path& folder) {
  const Checkpoint& checkpoint = *model.checkpoint;
  MakeFolder(folder);
  for (const char* const name : {"config.json", "tokenizer.json"}) {
    if (exists(checkpoint.folder() / name))
      WriteFile(folder / name, ReadFile(checkpoint.folder() / name, 1 << 30));
  }
  const Matrix& weight = checkpoint.weights().layers.back().experts.back().w2;
  const uint8_t* const changed = weight.values + weight.value_bytes() / 2;
  for (const SafetensorsFile& shard : checkpoint.files()) {
    const Bytes bytes = shard.file().bytes();
    std::string copy(bytes.begin(), bytes.end());
    if (!std::less<>()(changed, bytes.data()) &&
        std::less<>()(changed, bytes.data() + bytes.size())) {
      copy[changed - bytes.data()] ^= 1;
    }
    WriteFile(folder / shard.file().path().filename(), copy);
  }
  return {model.name, std::make_shared<const Checkpoint>(folder), model.revision};
}

}  // namespace lockstep
