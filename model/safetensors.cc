#include "model/safetensors.h"

#include <algorithm>
#include <bit>
#include <cstring>

#include "base/error.h"
#include "base/json.h"
#include "model/maths.h"

namespace lockstep {
namespace {

static_assert(std::endian::native == std::endian::little, "files are read in place");

constexpr uint64_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.
constexpr int64_t kMaxOffset = int64_t{1} << 60;

void RejectOverlaps(const std::map<std::string, StoredTensor>& tensors, const std::string& source) {
  std::vector<const StoredTensor*> placed;
  for (const auto& [name, tensor] : tensors) {
    if (tensor.info.bytes > 0) placed.push_back(&tensor);
  }
  std::sort(placed.begin(), placed.end(), [](auto* a, auto* b) { return a->data < b->data; });
  for (size_t i = 1; i < placed.size(); ++i) {
    if (placed[i - 1]->data + placed[i - 1]->info.bytes > placed[i]->data) {
      Refuse("{}: tensors {} and {} overlap", source, Excerpt(placed[i - 1]->info.name),
             Excerpt(placed[i]->info.name));
    }
  }
}

}  // namespace

SafetensorsFile::SafetensorsFile(const Path& path) : file_(path) {
  const std::string source = path.string();
  const Bytes bytes = file_.bytes();
  uint64_t header_bytes = 0;
  if (bytes.size() < sizeof(header_bytes))
    Refuse("{}: truncated to {} bytes", source, bytes.size());
  const std::string_view text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  if (text.starts_with("version https://git-lfs")) {
    Refuse("{}: a Git LFS pointer, not the weights; fetch them with 'git lfs pull'", source);
  }
  std::memcpy(&header_bytes, bytes.data(), sizeof(header_bytes));
  if (header_bytes > kMaxHeaderBytes) {
    Refuse("{}: not a safetensors file: its header would take {} bytes, and the limit is {}",
           source, header_bytes, kMaxHeaderBytes);
  }
  if (sizeof(header_bytes) + header_bytes > bytes.size()) {
    Refuse("{}: truncated to {} bytes, inside its header", source, bytes.size());
  }
  const Json json = ParseJson(text.substr(sizeof(header_bytes), header_bytes), source);
  const Bytes body = bytes.subspan(sizeof(header_bytes) + header_bytes);
  const Field header(json, source);
  int64_t needed = 0;
  for (const auto& member : header.Members()) {
    const std::string& name = member.first;
    if (name == "__metadata__") continue;
    const Field entry = header[name];
    const std::vector<int64_t> range = entry["data_offsets"].Integers(0, kMaxOffset);
    if (range.size() != 2 || range[0] > range[1]) {
      entry["data_offsets"].Reject("must be a start and an end");
    }
    needed = std::max(needed, range[1]);
    if (needed > std::ssize(body)) continue;
    tensors_[name] = {
        {name, entry["dtype"].Text(), entry["shape"].Integers(0, kMaxOffset), range[1] - range[0]},
        body.data() + range[0]};
  }
  if (needed > std::ssize(body)) {
    Refuse("{}: truncated to {} bytes; its header describes {}", source, bytes.size(),
           bytes.size() - body.size() + needed);
  }
  RejectOverlaps(tensors_, source);
}

std::string SafetensorsHeader(std::span<const TensorInfo> tensors) {
  Json json = {{"__metadata__", {{"format", "pt"}}}};
  int64_t offset = 0;
  for (const TensorInfo& tensor : tensors) {
    json[tensor.name] = {{"dtype", tensor.type},
                         {"shape", tensor.shape},
                         {"data_offsets", {offset, offset + tensor.bytes}}};
    offset += tensor.bytes;
  }
  std::string text = DumpJson(json);
  const int64_t size = RoundUp(std::ssize(text), 8);
  text.resize(size, ' ');
  return std::string(reinterpret_cast<const char*>(&size), sizeof(size)) + text;
}

}  // namespace lockstep
