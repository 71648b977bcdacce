#include "harness/kernels/kernel_cases.h"

#include <algorithm>

#include "model/synth_weights.h"

namespace lockstep {

template <typename T>
Rows<T> Arena::Hold(const std::vector<T>& values, int64_t rows, int64_t width) {
  const Bytes bytes = BytesOf(values);
  Memory& memory =
      *buffers_
           .emplace_back(Buffer{backend_.Reserve(std::ssize(bytes)), {bytes.begin(), bytes.end()}})
           .memory;
  memory.Commit(std::ssize(bytes));
  backend_.Upload(bytes, memory.data());
  return {reinterpret_cast<T*>(memory.data()), rows, width, width};
}

op::Out Arena::Floats(int64_t rows, int64_t width) {
  std::vector<float> values(RoundUp(rows * width, kGroup));
  for (float& value : values) value = random_.Bell();
  QuantiseRow(Quantiser::kQ8, values);
  values.resize(rows * width);
  return Hold(values, rows, width);
}

op::PackedOut Arena::Packed(Quantiser quantiser, int64_t rows, int64_t width) {
  const int64_t row_bytes = PackedBytes(quantiser, width);
  std::vector<uint8_t> packed(rows * row_bytes);
  std::vector<float> values(width);
  for (int64_t row = 0; row < rows; ++row) {
    for (float& value : values) value = random_.Bell();
    PackRow(quantiser, values, &packed[row * row_bytes]);
  }
  return Hold(packed, rows, row_bytes);
}

op::IdsOut Arena::Ids(int64_t rows, int64_t width,
                      const std::function<int64_t(int64_t, int64_t)>& id) {
  std::vector<int32_t> ids(rows * width);
  for (int64_t i = 0; i < rows * width; ++i)
    ids[i] = static_cast<int32_t>(id(i / width, i % width));
  return Hold(ids, rows, width);
}

int32_t* Arena::Steps(int64_t count, int64_t first, int64_t step) {
  return Ids(count, 1, [&](int64_t i, int64_t /*column*/) { return first + i * step; }).data;
}

Matrix Arena::Weight(const std::string& name, Format format, int64_t rows, int64_t cols) {
  Matrix weight{format, rows, cols};
  weight.values =
      backend_.Share(weights_.emplace_back(SyntheticWeight(name, weight, random_.Bits())));
  weight.scales = weight.values + weight.value_bytes();
  return weight;
}

const Matrix* Arena::Experts(int64_t count, int64_t rows, int64_t cols) {
  std::vector<Matrix> experts(count);
  for (Matrix& expert : experts) expert = Weight("w1.weight", Format::kFp4, rows, cols);
  Memory& table = *tables_.emplace_back(backend_.Reserve(std::ssize(BytesOf(experts))));
  table.Commit(std::ssize(BytesOf(experts)));
  backend_.Upload(BytesOf(experts), table.data());
  return reinterpret_cast<const Matrix*>(table.data());
}

int64_t Arena::bytes() const {
  int64_t sum = 0;
  for (const Buffer& buffer : buffers_) sum += std::ssize(buffer.first);
  for (const std::vector<uint8_t>& weight : weights_) sum += std::ssize(weight);
  return sum;
}

void Arena::Refill() {
  for (const Buffer& buffer : buffers_) backend_.Upload(buffer.first, buffer.memory->data());
}

std::vector<std::vector<uint8_t>> Arena::Contents() const {
  std::vector<std::vector<uint8_t>> contents;
  for (const Buffer& buffer : buffers_)
    backend_.Download(buffer.memory->data(), contents.emplace_back(buffer.first.size()));
  return contents;
}

namespace {

int64_t NoId(int64_t /*row*/, int64_t /*column*/) { return kNone; }

// `count` ascending ids below `bound` in each row, evenly spread, then -1.
op::IdsOut SpreadIds(Arena& a, int64_t rows, int64_t count, int64_t bound) {
  const int64_t step = std::max<int64_t>(bound / count, 1);
  return a.Ids(rows, count, [&](int64_t i, int64_t j) {
    return j < bound ? j * step + (i * 7 + j * 3) % step : kNone;
  });
}

std::vector<KernelCase> RowCases(const Config& c, int64_t n) {
  const auto pack = [=](Quantiser q, int64_t rows, int64_t width) {
    return [=](Arena& a) { return op::Pack{q, a.Floats(rows, width), a.Packed(q, rows, width)}; };
  };
  return {
      {"Scatter", 0,
       [=](Arena& a) {
         return op::Scatter{a.Packed(Quantiser::kQ8, n, c.head_dim), a.Steps(n, n - 2, -1),
                            a.Packed(Quantiser::kQ8, n, c.head_dim)};
       }},
      {"Pack/Q8", 0, pack(Quantiser::kQ8, n, c.head_dim)},
      {"Pack/Q4k", 0, pack(Quantiser::kQ4k, n * c.index_heads, c.index_dim)},
      {"Pack/Q4c", 0, pack(Quantiser::kQ4c, n, c.head_dim)},
      {"Unpack", 0,
       [=](Arena& a) {
         return op::Unpack{Quantiser::kQ8, a.Packed(Quantiser::kQ8, c.window, c.head_dim),
                           a.Steps(c.window, -1, 1), a.Floats(c.window, c.head_dim)};
       }},
      {"Quantise", 0,
       [=](Arena& a) {
         return op::Quantise{a.Floats(n, c.hidden), a.Floats(n, c.hidden)};
       }},
      {"Norm", 0,
       [=](Arena& a) {
         return op::Norm{a.Weight("norm.weight", Format::kBf16, 1, c.hidden), 1e-20F,
                         a.Floats(n, c.hidden), a.Floats(n, c.hidden)};
       }},
      {"Turns", 0,
       [=](Arena& a) {
         return op::Turns{
             a.Steps(n, 999'999, -1),
             a.Ids(1, c.rope_dim / 2,
                   [](int64_t /*row*/, int64_t i) {
                     return std::bit_cast<int32_t>(1.F / static_cast<float>(1 + i * i));
                   })
                 .As<float>()
                 .data,
             a.Floats(n, 2 * c.rope_dim)};
       }},
      {"Rotate", 0,
       [=](Arena& a) {
         return op::Rotate{a.Floats(n, 2 * c.rope_dim), c.head_dim, true,
                           a.Floats(n, c.heads * c.head_dim)};
       }},
  };
}

std::vector<KernelCase> ProductCases(const Config& c, int64_t n, int64_t experts) {
  const auto product = [=](const std::string& name, Format format, int64_t groups, int64_t rows,
                           int64_t cols) -> KernelCase {
    return {"Product/" + name, n * rows * cols, [=](Arena& a) {
              return op::Product{a.Weight(name + ".weight", format, rows, cols), groups,
                                 format == Format::kFp8, a.Floats(n, groups * cols),
                                 a.Floats(n, rows)};
            }};
  };
  const int64_t slots = n * c.experts_per_token;
  const auto bound = [=](int64_t e) { return slots * e * e / (experts * experts); };
  const Matrix expert{Format::kFp4, c.expert_dim, c.hidden};
  int64_t idle_bytes = 0;
  for (int64_t e = 0; e < experts; ++e)
    idle_bytes += bound(e) == bound(e + 1) ? expert.value_bytes() + expert.scale_bytes() : 0;
  return {
      product("wq_b", Format::kFp8, 1, c.heads * c.head_dim, c.q_rank),
      product("wo_a", Format::kFp8, c.o_groups, c.o_groups * c.o_rank,
              c.heads * c.head_dim / c.o_groups),
      product("wo_b", Format::kFp8, 1, c.hidden, c.o_groups * c.o_rank),
      product("gate", Format::kBf16, 1, c.experts, c.hidden),
      product("fn", Format::kF32, 1, c.mix_width(), c.copies * c.hidden),
      {"ExpertProduct", slots * c.expert_dim * c.hidden,
       [=](Arena& a) {
         return op::ExpertProduct{
             a.Experts(experts, c.expert_dim, c.hidden),
             a.Ids(experts + 1, 1, [&](int64_t e, int64_t /*column*/) { return bound(e); }),
             a.Floats(n, c.hidden),
             a.Ids(slots, 1, [&](int64_t s, int64_t /*column*/) { return s % n; }).data,
             a.Floats(slots, c.expert_dim)};
       },
       idle_bytes},
  };
}

std::vector<KernelCase> StreamCases(const Config& c, int64_t n) {
  const int64_t flat = c.copies * c.hidden;
  return {
      {"Embed", 0,
       [=](Arena& a) {
         return op::Embed{a.Weight("embed.weight", Format::kBf16, n, c.hidden),
                          a.Steps(n, n - 1, -1), a.Floats(n, flat), a.Floats(n, c.copies)};
       }},
      {"Mix", 0,
       [=](Arena& a) {
         return op::Mix{a.Weight("hc_attn_base", Format::kF32, 1, c.mix_width()),
                        a.Weight("hc_attn_scale", Format::kF32, 1, 3),
                        c.copies,
                        c.sinkhorn_iters,
                        1e-20F,
                        1e-6F,
                        a.Floats(n, flat),
                        a.Floats(n, c.mix_width())};
       }},
      {"Read", 0,
       [=](Arena& a) {
         return op::Read{a.Floats(n, flat), a.Floats(n, c.copies), a.Floats(n, c.hidden)};
       }},
      {"Write", 0,
       [=](Arena& a) {
         return op::Write{a.Floats(n, c.hidden), a.Floats(n, c.mix_width()), a.Floats(n, flat),
                          a.Floats(n, c.copies)};
       }},
      {"AddEngram", 0,
       [=](Arena& a) {
         return op::AddEngram{a.Weight("q_weight", Format::kBf16, c.copies, c.hidden),
                              a.Weight("k_weight", Format::kBf16, c.copies, c.hidden),
                              1e-20F,
                              a.Floats(n, flat + c.hidden),
                              a.Floats(n, c.copies),
                              a.Floats(n, flat)};
       }},
  };
}

std::vector<KernelCase> AttentionCases(const Config& c, int64_t n, int64_t context) {
  using enum op::Pick::Candidates;
  const int64_t pair_macs = n * c.index_heads * c.index_dim;
  const auto pick = [=](op::Pick::Candidates mode) {
    return [=](Arena& a) { return MakePick(a, c, n, context, mode); };
  };
  const int64_t groups = DivideUp(n, 2);
  const auto unread = [&](Quantiser q, int64_t width, int64_t rows_each) {
    return std::max<int64_t>(context - n * rows_each, 0) * PackedBytes(q, width);
  };
  return {
      {"Pool", 0,
       [=](Arena& a) {
         return op::Pool{a.Floats(n, 2 * c.head_dim), a.Floats(2, 2 * c.head_dim),
                         a.Ids(groups, 2, [](int64_t g, int64_t i) { return 2 * g + i - 1; }),
                         a.Floats(groups, c.head_dim)};
       }},
      {"Pick", pair_macs * context, pick(kIgnore)},
      {"Pick/make", pair_macs * context, pick(kMake)},
      {"Pick/use", pair_macs * std::min(context, c.candidate_blocks * c.candidate_block_size),
       pick(kUse),
       unread(Quantiser::kQ4k, c.index_dim, c.candidate_blocks * c.candidate_block_size)},
      {"Attend", 2 * n * (c.window + std::min(context, c.index_topk)) * c.heads * c.head_dim,
       [=](Arena& a) {
         return op::Attend{a.Weight("attn_sink", Format::kF32, 1, c.heads),
                           a.Floats(c.window - 1 + n, c.head_dim),
                           a.Steps(n, 0, 1),
                           a.Steps(n, c.window, 1),
                           a.Packed(Quantiser::kQ4c, context, c.head_dim),
                           SpreadIds(a, n, c.index_topk, context),
                           a.Floats(n, c.heads * c.head_dim)};
       },
       unread(Quantiser::kQ4c, c.head_dim, c.index_topk)},
  };
}

std::vector<KernelCase> RoutingCases(const Config& c, int64_t n) {
  const int64_t k = c.experts_per_token;
  return {
      {"Route", 0,
       [=](Arena& a) {
         return op::Route{a.Weight("gate.bias", Format::kF32, 1, c.experts),
                          true,
                          1.5F,
                          a.Floats(n, c.experts),
                          a.Ids(n, k, NoId),
                          a.Floats(n, k),
                          a.Floats(n, 1)};
       }},
      {"AssignSlots", 0,
       [=](Arena& a) {
         return op::AssignSlots{SpreadIds(a, n, k, c.experts), a.Floats(n, k),
                                a.Ids(c.experts + 1, 1, NoId), a.Ids(n, k, NoId),
                                a.Steps(n * k, 0, 0),          a.Floats(n * k, 1).data};
       }},
      {"Swiglu", 0,
       [=](Arena& a) {
         return op::Swiglu{1.5F, a.Floats(n * k, 1).data, a.Floats(n * k, c.expert_dim),
                           a.Floats(n * k, c.expert_dim)};
       }},
      {"SumExperts", 0,
       [=](Arena& a) {
         return op::SumExperts{a.Floats(n * k, c.hidden),
                               a.Ids(n, k, [&](int64_t i, int64_t j) { return j * n + i; }),
                               a.Floats(n, c.hidden)};
       }},
  };
}

}  // namespace

op::Pick MakePick(Arena& a, const Config& c, int64_t tokens, int64_t keys,
                  op::Pick::Candidates mode) {
  const int64_t blocks = mode == op::Pick::Candidates::kIgnore ? 1 : c.candidate_blocks;
  return {a.Packed(Quantiser::kQ4k, tokens * c.index_heads, c.index_dim),
          a.Floats(tokens, c.index_heads),
          a.Packed(Quantiser::kQ4k, keys, c.index_dim),
          c.index_dim,
          a.Steps(tokens, keys, 0),
          mode,
          c.candidate_block_size,
          SpreadIds(a, tokens, blocks, DivideUp(keys, c.candidate_block_size)),
          a.Ids(tokens, c.index_topk, NoId),
          a.Floats(tokens, 3)};
}

std::vector<KernelCase> KernelCases(const Config& c, int64_t tokens, int64_t context,
                                    int64_t most_experts) {
  std::vector<KernelCase> cases;
  for (const auto& some :
       {RowCases(c, tokens), ProductCases(c, tokens, std::min(c.experts, most_experts)),
        StreamCases(c, tokens), AttentionCases(c, tokens, context), RoutingCases(c, tokens)})
    cases.insert(cases.end(), some.begin(), some.end());
  return cases;
}

}  // namespace lockstep
