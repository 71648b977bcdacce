#include "model/synth.h"

#include "base/error.h"
#include "base/json.h"
#include "model/engram.h"
#include "model/synth_config.h"
#include "model/synth_tokenizer.h"
#include "model/synth_weights.h"
#include "model/token_classes.h"
#include "model/weights.h"

namespace lockstep {
namespace {

struct Shard {
  std::vector<TensorInfo> tensors;
  std::vector<std::pair<std::string, Matrix>> matrices;
  int64_t bytes = 0;
};

// `stored` holds the values and then the scales of a quantised tensor.
std::vector<uint8_t> AsBfloat16(Matrix m, const std::vector<uint8_t>& stored) {
  m.values = stored.data();
  m.scales = stored.data() + m.value_bytes();
  std::vector<uint8_t> bytes(2 * m.rows * m.cols);
  std::vector<float> row(m.cols);
  for (int64_t r = 0; r < m.rows; ++r) {
    if (std::all_of(m.RowValues(r), m.RowValues(r + 1), std::logical_not<>())) continue;
    m.ReadRow(r, row);
    for (int64_t i = 0; i < m.cols; ++i)
      std::copy_n(BytesOf(row).begin() + 4 * i + 2, 2, &bytes[2 * (r * m.cols + i)]);
  }
  return bytes;
}

void WriteWeights(const Config& config, const TensorMaker& make, const Path& folder,
                  const SynthOptions& options) {
  const auto unpacked = [&](const Matrix& m) { return options.bfloat16 && m.quantised(); };
  std::vector<Shard> shards(1);
  const auto place = [&](WeightLayout layout, const Matrix& matrix) {
    if (unpacked(matrix))
      layout = {
          {layout.values.name, "BF16", {matrix.rows, matrix.cols}, 2 * matrix.rows * matrix.cols},
          {}};
    const int64_t bytes = layout.values.bytes + layout.scales.bytes;
    if (shards.back().bytes > 0 && shards.back().bytes + bytes > options.shard_bytes)
      shards.emplace_back();
    Shard& shard = shards.back();
    shard.bytes += bytes;
    shard.matrices.emplace_back(layout.values.name, matrix);
    shard.tensors.push_back(layout.values);
    if (layout.scales.bytes > 0) shard.tensors.push_back(layout.scales);
  };
  Weights weights;
  ForEachImageWeight(config, place);
  ForEachWeight(config, weights, place);
  DraftWeights draft;
  ForEachDraftWeight(config, draft, place);
  Json index;
  int64_t total_bytes = 0;
  for (size_t i = 0; i < shards.size(); ++i) {
    const std::string name =
        shards.size() == 1 ? "model.safetensors"
                           : fmt::format("model-{:05}-of-{:05}.safetensors", i + 1, shards.size());
    NewFile file(folder / name);
    file.Write(BytesOf(SafetensorsHeader(shards[i].tensors)));
    for (const auto& [tensor, matrix] : shards[i].matrices) {
      const std::vector<uint8_t> stored = make(tensor, matrix);
      file.WriteSparse(unpacked(matrix) ? Bytes(AsBfloat16(matrix, stored)) : Bytes(stored));
    }
    file.Commit();
    for (const TensorInfo& tensor : shards[i].tensors) index["weight_map"][tensor.name] = name;
    total_bytes += shards[i].bytes;
  }
  index["metadata"]["total_size"] = total_bytes;
  WriteFile(folder / "model.safetensors.index.json", DumpJson(index, 2) + "\n");
}

}  // namespace

Config ConfigOfShape(const Json& shape) {
  return ParseConfig(DumpJson(ConfigJson(shape)), "the shape");
}

Config OutlineOfShape(Json shape) {
  shape["engram_compressed_vocab_size"] = 1;
  shape["engram_num_embeddings"] = std::vector<int64_t>(shape["engram_layer_ids"].size(), 1);
  return ConfigOfShape(shape);
}

void WriteSynthetic(Json shape, uint64_t seed, const Path& folder, const SynthOptions& options) {
  const auto random = [seed](const std::string& name, const Matrix& m) {
    // At the model's width, the Markov head is then the model without its layers, and guesses
    // right now and then.
    for (const std::string own : {"embed.weight", "head.weight"}) {
      if (name.ends_with("markov_head." + own)) return SyntheticWeight(own, m, seed);
    }
    return SyntheticWeight(name, m, seed);
  };
  WriteCheckpoint(std::move(shape), random, folder, options);
}

void WriteCheckpoint(Json shape, const TensorMaker& tensor, const Path& folder,
                     const SynthOptions& options) {
  const bool own_tokenizer = options.tokenizer.empty();
  const TokenizerFile tokenizer = own_tokenizer
                                      ? MakeSyntheticTokenizer(OutlineOfShape(shape).vocab)
                                      : ReadTokenizer(options.tokenizer);
  shape["vocab_size"] = tokenizer.spellings.size();
  const Config outline = OutlineOfShape(shape);
  const std::vector<int32_t> classes = TokenClasses(tokenizer.spellings);
  shape["engram_compressed_vocab_size"] = CountClasses(classes);
  shape["engram_num_embeddings"] = Json::array();
  for (const EngramLayer& layer : EngramLayers(outline)) {
    shape["engram_num_embeddings"].push_back(layer.table_rows());
  }
  const Config config = ConfigOfShape(shape);

  MakeFolder(folder);
  WriteWeights(config, tensor, folder, options);
  WriteFile(folder / "tokenizer.json", tokenizer.json);
  WriteFile(folder / "engram.json", DumpJson(EngramJson(config, classes)) + "\n");
  WriteFile(folder / "tokenizer_config.json",
            DumpJson(TokenizerConfigJson(config, tokenizer.spellings), 2) + "\n");
  Json whole = ConfigJson(shape);
  if (options.bfloat16) whole.erase("quantization_config");
  MakeFolder(folder / "inference");
  WriteFile(folder / "inference" / "config.json", DumpJson(InferenceConfigJson(whole), 2) + "\n");
  // With a real vocabulary it could be taken for a real model.
  if (!own_tokenizer) whole[kSyntheticKey] = true;
  // Last, so that an interrupted folder does not open.
  WriteFile(folder / "config.json", DumpJson(whole, 2) + "\n");
}

}  // namespace lockstep
