#include "model/synth.h"

#include "model/engram.h"
#include "model/error.h"
#include "model/json.h"
#include "model/synth_tokenizer.h"
#include "model/synth_weights.h"
#include "model/token_classes.h"
#include "model/weights.h"

namespace lockstep {
namespace {

Json WholeConfig(const Json& shape) {
  return {{"architectures", {"DeepseekV41ForCausalLM"}},
          {"model_type", "deepseek_v41"},
          {"dtype", "bfloat16"},
          {"bos_token_id", 0},
          {"eos_token_id", 1},
          {"pad_token_id", 2},
          {"quantization_config",
           {{"quant_method", "fp8"},
            {"activation_scheme", "dynamic"},
            {"weight_block_size", {kGroup, kGroup}},
            {"scale_fmt", "ue8m0"},
            {"expert_dtype", "fp4"}}},
          {"text_config", shape}};
}

// For other engines. lockstep derives these and never reads the file.
Json EngramJson(const Config& config, const std::vector<int32_t>& classes) {
  Json json = {{"layer_ids", config.engram_layers},
               {"max_ngram_size", config.ngram},
               {"n_heads", config.engram_heads},
               {"compressed_vocab_size", config.engram_classes},
               {"pad_token_id", config.engram_pad_token},
               {"pad_id", classes[config.engram_pad_token]},
               {"num_embeddings", config.engram_table_rows},
               {"token_map", classes}};
  json["multipliers"] = json["offsets"] = json["primes"] = Json::array();
  for (const EngramLayer& layer : EngramLayers(config)) {
    json["multipliers"].push_back(layer.multipliers);
    json["offsets"].push_back(layer.offsets);
    Json by_length;
    for (auto at = layer.primes.begin(); at != layer.primes.end(); at += config.engram_heads) {
      by_length.push_back(std::vector<int64_t>(at, at + config.engram_heads));
    }
    json["primes"].push_back(by_length);
  }
  return json;
}

struct Shard {
  std::vector<TensorInfo> tensors;
  std::vector<std::pair<std::string, Matrix>> matrices;
  int64_t bytes = 0;
};

void WriteWeights(const Config& config, const TensorMaker& make, const Path& folder,
                  int64_t shard_bytes) {
  std::vector<Shard> shards(1);
  Weights weights;
  ForEachWeight(config, weights, [&](const WeightLayout& layout, const Matrix& matrix) {
    const int64_t bytes = layout.values.bytes + layout.scales.bytes;
    if (shards.back().bytes > 0 && shards.back().bytes + bytes > shard_bytes) shards.emplace_back();
    Shard& shard = shards.back();
    shard.bytes += bytes;
    shard.matrices.emplace_back(layout.values.name, matrix);
    shard.tensors.push_back(layout.values);
    if (matrix.quantised()) shard.tensors.push_back(layout.scales);
  });
  Json index;
  int64_t total_bytes = 0;
  for (size_t i = 0; i < shards.size(); ++i) {
    const std::string name =
        shards.size() == 1 ? "model.safetensors"
                           : fmt::format("model-{:05}-of-{:05}.safetensors", i + 1, shards.size());
    NewFile file(folder / name);
    file.Write(BytesOf(SafetensorsHeader(shards[i].tensors)));
    for (const auto& [tensor, matrix] : shards[i].matrices) {
      file.Write(make(tensor, matrix));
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
  return ParseConfig(DumpJson(WholeConfig(shape)), "the shape");
}

Config OutlineOfShape(Json shape) {
  shape["engram_compressed_vocab_size"] = 1;
  shape["engram_num_embeddings"] = std::vector<int64_t>(shape["engram_layer_ids"].size(), 1);
  return ConfigOfShape(shape);
}

void WriteSynthetic(Json shape, uint64_t seed, const Path& folder, const SynthOptions& options) {
  const auto random = [seed](const std::string& name, const Matrix& m) {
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
  WriteWeights(config, tensor, folder, options.shard_bytes);
  WriteFile(folder / "tokenizer.json", tokenizer.json);
  WriteFile(folder / "engram.json", DumpJson(EngramJson(config, classes)) + "\n");
  Json whole = WholeConfig(shape);
  // With a real vocabulary it could be taken for a real model.
  if (!own_tokenizer) whole[kSyntheticKey] = true;
  // Last, so that an interrupted folder does not open.
  WriteFile(folder / "config.json", DumpJson(whole, 2) + "\n");
}

}  // namespace lockstep
