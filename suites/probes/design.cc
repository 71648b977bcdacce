#include "suites/probes/design.h"

#include <algorithm>

#include "base/error.h"
#include "model/random.h"
#include "model/synth_weights.h"

namespace lockstep {
namespace {

constexpr int64_t kMostRandomBytes = 24 << 10;

int64_t GroupOf(const Matrix& m, int64_t row, int64_t col) {
  return (m.format == Format::kFp8 ? row / kGroup : row) * m.scale_cols() + col / kGroup;
}

void StoreValue(const Matrix& m, int64_t row, int64_t col, float value,
                std::vector<uint8_t>& bytes) {
  uint8_t* const at = &bytes[row * m.row_bytes()];
  if (!m.quantised()) {
    const size_t size = m.format == Format::kF32 ? 4 : 2;
    const auto bits = std::bit_cast<std::array<uint8_t, 4>>(size == 4 ? value : Bf(value));
    std::copy_n(bits.end() - size, size, at + col * size);
    return;
  }
  const int negative = std::signbit(value) ? 1 : 0;  // Zero has two codes.
  value /= kE8m0[bytes[m.value_bytes() + GroupOf(m, row, col)]];
  if (m.format != Format::kFp4) {
    at[col] = EncodeE4m3(value) | negative << 7;
    return;
  }
  const int64_t shift = col % 2 * 4;
  at[col / 2] = (at[col / 2] & ~(0xF << shift)) | (EncodeE2m1(value) | negative << 3) << shift;
}

// Only its first and last rows are random. They are larger by as much as keeps the size of a
// product, so that the model's layers still matter to its logits.
std::vector<uint8_t> PartlyRandom(const std::string& name, const Matrix& m) {
  Matrix part = m;
  part.rows =
      RoundUp(kMostRandomBytes / m.row_bytes() + 1, m.format == Format::kFp4 ? 2 : 2 * kGroup);
  if (!m.quantised() || m.format == Format::kFp8Rows || m.rows <= part.rows || m.rows % kGroup != 0)
    return SyntheticWeight(name, m, kDefaultSeed);
  std::vector<uint8_t> random = SyntheticWeight(name, part, kDefaultSeed);
  for (uint8_t& scale : std::span(random).subspan(part.value_bytes()))
    scale += std::bit_width<uint64_t>(m.rows / part.rows) / 2;
  std::vector<uint8_t> bytes(m.value_bytes() + m.scale_bytes());
  const auto copy_ends = [&](int64_t from, int64_t size, int64_t to, int64_t to_size) {
    std::copy_n(&random[from], size / 2, &bytes[to]);
    std::copy_n(&random[from + size / 2], size / 2, &bytes[to + to_size - size / 2]);
  };
  copy_ends(0, part.value_bytes(), 0, m.value_bytes());
  copy_ends(part.value_bytes(), part.scale_bytes(), m.value_bytes(), m.scale_bytes());
  return bytes;
}

}  // namespace

std::string InLayer(int64_t layer, std::string_view tensor) {
  return layer < DraftStage(0) ? fmt::format("layers.{}.{}", layer, tensor)
                               : fmt::format("mtp.{}.{}", layer - DraftStage(0), tensor);
}

Design::Design(Json shape) : shape_(std::move(shape)), config_(OutlineOfShape(shape_)) {}

void Design::Set(const std::string& tensor, int64_t row, int64_t col, float value) {
  entries_[tensor].push_back({row, col, value});
}

void Design::Set(int64_t layer, std::string_view tensor, int64_t row, int64_t col, float value) {
  Set(InLayer(layer, tensor), row, col, value);
}

void Design::Generate(const std::string& tensor, Generator generator) {
  generators_[tensor] = std::move(generator);
}

void Design::Fill(const std::string& tensor, std::function<float(int64_t, int64_t)> value) {
  Generate(tensor, [value = std::move(value)](const Matrix& m, const Put& put) {
    for (int64_t row = 0; row < m.rows; ++row) {
      for (int64_t col = 0; col < m.cols; ++col) put(row, col, value(row, col));
    }
  });
}

void Design::ForEachValue(const std::string& name, const Matrix& m, const Put& put) const {
  const Put checked = [&](int64_t row, int64_t col, float value) {
    LOCKSTEP_ASSERT(row >= 0 && row < m.rows && col >= 0 && col < m.cols);
    put(row, col, value);
  };
  if (const auto found = generators_.find(name); found != generators_.end())
    found->second(m, checked);
  if (const auto found = entries_.find(name); found != entries_.end()) {
    for (const Entry& entry : found->second) checked(entry.row, entry.col, entry.value);
  }
}

void Design::ChooseScales(const std::string& name, const Matrix& m,
                          std::span<uint8_t> scales) const {
  const auto fixed = fixed_scales_.find(name);
  ForEachValue(name, m, [&](int64_t row, int64_t col, float value) {
    if (value == 0) return;
    const int64_t group = GroupOf(m, row, col);
    // An 8-bit group has room for a larger scale, so that reading a neighbour's shows.
    const float least =
        m.format == Format::kFp4
            ? std::abs(value) / 6
            : std::ldexp(std::abs(value) / 448, static_cast<int>(Random(group).Below(3)));
    scales[group] =
        std::max(scales[group], EncodeE8m0Up(fixed == fixed_scales_.end() ? least : fixed->second));
  });
  if (!saves_disk_space_) std::ranges::replace(scales, 0, EncodeE8m0Up(1));
}

std::vector<uint8_t> Design::Tensor(const std::string& name, const Matrix& m) const {
  const bool random =
      !generators_.contains(name) && std::ranges::any_of(random_, [&](const std::string& part) {
        return name.find(part) != std::string::npos;
      });
  std::vector<uint8_t> bytes = !random ? std::vector<uint8_t>(m.value_bytes() + m.scale_bytes())
                               : saves_disk_space_ ? PartlyRandom(name, m)
                                                   : SyntheticWeight(name, m, kDefaultSeed);
  if (m.quantised() && random) return bytes;
  if (m.quantised()) ChooseScales(name, m, std::span(bytes).subspan(m.value_bytes()));
  ForEachValue(name, m, [&](int64_t row, int64_t col, float value) {
    StoreValue(m, row, col, value, bytes);
  });
  return bytes;
}

void Design::Write(const Path& folder, const SynthOptions& options) const {
  WriteCheckpoint(shape_, std::bind_front(&Design::Tensor, this), folder, options);
}

}  // namespace lockstep
