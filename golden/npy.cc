#include "golden/npy.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cstring>

#include "base/error.h"
#include "golden/trace_file.h"
#include "model/formats.h"
#include "model/maths.h"

namespace lockstep {

namespace {

// The text after `'key':` in the header, which is a Python dictionary.
std::string_view NpyField(std::string_view header, std::string_view key) {
  const size_t colon = header.find(':', header.find(key));
  const size_t value =
      colon == std::string_view::npos ? colon : header.find_first_not_of(" '\"(", colon + 1);
  return value == std::string_view::npos ? "" : header.substr(value);
}

std::vector<int64_t> NpyShape(std::string_view text) {
  std::vector<int64_t> shape;
  for (int64_t size = 0; !text.empty() && text.front() != ')';) {
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), size);
    shape.push_back(error == std::errc() ? size : -1);
    if (error != std::errc()) break;
    text.remove_prefix(std::min(text.find_first_not_of(", ", end - text.data()), text.size()));
  }
  return shape;
}

uint32_t NpyWord(char kind, size_t size, const uint8_t* bytes) {
  uint64_t bits = 0;
  std::memcpy(&bits, bytes, size);
  if (kind == 'V') return bits << 16;
  if (kind == 'u') return std::min<uint64_t>(bits, std::numeric_limits<int32_t>::max());
  if (kind == 'i') {
    const size_t spare = 64 - 8 * size;
    using Limits = std::numeric_limits<int32_t>;
    return std::clamp<int64_t>(static_cast<int64_t>(bits << spare) >> spare, Limits::min(),
                               Limits::max());
  }
  if (size == 4) return bits;
  if (size == 8) return std::bit_cast<uint32_t>(static_cast<float>(std::bit_cast<double>(bits)));
  const auto rest = static_cast<uint32_t>(bits & 0x7FFF) << 13;
  const uint32_t magnitude = (bits & 0x7C00) == 0x7C00
                                 ? rest | 0x7F800000
                                 : std::bit_cast<uint32_t>(std::bit_cast<float>(rest) * 0x1p112F);
  return magnitude | static_cast<uint32_t>(bits >> 15) << 31;
}

}  // namespace

Dataset ReadNpy(const Path& path) {
  const MappedFile file(path);
  const std::string_view text(reinterpret_cast<const char*>(file.bytes().data()),
                              file.bytes().size());
  if (text.size() < 12 || !text.starts_with("\x93NUMPY"))
    Refuse("{}: not a .npy file", path.string());
  const size_t length_bytes = text[6] == 1 ? 2 : 4;
  const size_t body = 8 + length_bytes + NpyWord('u', length_bytes, &file.bytes()[8]);
  if (body > text.size()) Refuse("{}: truncated inside its header", path.string());
  const std::string_view header = text.substr(8 + length_bytes, body - 8 - length_bytes);
  const std::string_view type =
      NpyField(header, "descr").substr(0, NpyField(header, "descr").find_first_of("'\""));
  // NumPy has no bfloat16, so ml_dtypes and MLX save it as two bytes of no type.
  constexpr std::array kTypes = {"<f2", "<f4", "<f8", "|i1", "<i2", "<i4", "<i8",
                                 "|u1", "<u2", "<u4", "<u8", "<V2", "|V2"};
  if (std::ranges::count(kTypes, type) == 0) {
    Refuse("{}: its type '{}' is not a little-endian float or integer", path.string(),
           Excerpt(type));
  }
  const size_t size = type[2] - '0';
  Dataset dataset{NpyShape(NpyField(header, "shape")), type[1] == 'i' || type[1] == 'u', {}};
  auto count = static_cast<double>(size);
  for (const int64_t axis : dataset.shape)
    count *= axis < 0 || axis > 1 << 30 ? kNan : static_cast<double>(axis);
  if (count != static_cast<double>(text.size() - body) || count > kMaxTraceBytes) {
    Refuse("{}: truncated or damaged, or above 8 GiB: its {} bytes do not fit its shape",
           path.string(), text.size());
  }
  const bool transposed = NpyField(header, "fortran_order").starts_with("True");
  dataset.words.resize((text.size() - body) / size);
  if (type == "<f4" && !transposed) {  // As logits usually are, and there may be gigabytes of them.
    std::ranges::copy(file.bytes().subspan(body), WritableBytesOf(dataset.words).begin());
    return dataset;
  }
  for (size_t i = 0; i < dataset.words.size(); ++i) {
    size_t from = transposed ? 0 : i;
    size_t rest = i;
    for (auto axis = dataset.shape.rbegin(); transposed && axis != dataset.shape.rend();
         rest /= *axis++)
      from = from * *axis + rest % *axis;
    dataset.words[i] = NpyWord(type[1], size, &file.bytes()[body + from * size]);
  }
  return dataset;
}

Trace ReadNpyFolder(const Path& folder) {
  Trace trace;
  trace.source = folder;
  size_t words = 0;
  for (const auto& entry : std::filesystem::recursive_directory_iterator(folder)) {
    if (entry.path().extension() != ".npy" || entry.path().filename().string().starts_with('.'))
      continue;
    std::string name = entry.path().lexically_relative(folder).replace_extension();
    std::ranges::replace(name, '.', '/');
    const auto [added, fresh] = trace.datasets.emplace(name, ReadNpy(entry.path()));
    if (!fresh) Refuse("{}: another file already holds /{}", entry.path().string(), Excerpt(name));
    if ((words += added->second.words.size()) > kMaxTraceBytes / 4)
      Refuse("{}: larger than the limit of 8 GiB", folder.string());
  }
  if (trace.datasets.empty()) Refuse("{}: holds no .npy file", folder.string());
  return trace;
}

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
