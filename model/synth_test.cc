// A synthetic checkpoint must hold all that other engines look for. testdata/tiny is the standard,
// because it has every key and every kind of tensor of the released checkpoint.
#include "model/synth.h"

#include <set>

#include "model/fingerprint.h"
#include "model/test_models.h"

namespace lockstep {
namespace {

Json JsonAt(const Path& path) { return ReadJson(path, 1 << 24); }

// Nested keys are joined by dots.
std::set<std::string> AllKeys(const Json& object) {
  std::set<std::string> keys;
  for (const auto& member : object.items()) {
    keys.insert(member.key());
    if (!member.value().is_object()) continue;
    for (const std::string& inner : AllKeys(member.value()))
      keys.insert(member.key() + "." + inner);
  }
  return keys;
}

TensorInfo InfoOf(const Checkpoint& checkpoint, const std::string& name) {
  const Json index = JsonAt(checkpoint.folder() / "model.safetensors.index.json");
  const SafetensorsFile file(checkpoint.folder() / index.at("weight_map").at(name));
  return file.tensors().at(name).info;
}

TEST(Synth, ConfigHasTheReleasedKeys) {
  for (const std::string& name : ShapeNames()) {
    EXPECT_EQ(AllKeys(JsonAt(CheckpointOfShape(name)->folder() / "config.json")),
              AllKeys(JsonAt(TestData("tiny/config.json"))));
  }
}

TEST(Synth, ConfigAnnouncesNoPartThatTheWeightsLack) {
  const Json config = JsonAt(CheckpointOfShape("odd")->folder() / "config.json");
  const Json& text = config.at("text_config");
  EXPECT_EQ(config.at("vision_config").at("num_hidden_layers"), 0);
  EXPECT_EQ(text.at("num_nextn_predict_layers"), 0);
  EXPECT_EQ(text.at("dspark_block_size"), 0);
  EXPECT_EQ(text.at("dspark_target_layer_ids"), Json::array());
  const std::set<int64_t> ids = {config.at("bos_token_id"), config.at("eos_token_id"),
                                 config.at("pad_token_id"), config.at("image_token_id"),
                                 text.at("dspark_noise_token_id")};
  EXPECT_THAT(ids, AllOf(testing::SizeIs(5), Each(testing::Lt(301))));
}

TEST(Synth, TheReleasedVocabularyHasTheReleasedImageToken) {
  EXPECT_EQ(ConfigOfShape(ReleasedShape()).image_token, 129264);
}

TEST(Synth, WritesTheImageWeightsIntoIndexedShards) {
  const ScratchFolder scratch;
  WriteSynthetic(Shape("odd"), kDefaultSeed, scratch.path(), {300'000});
  const Checkpoint checkpoint(scratch.path());
  const SafetensorsFile standard(TestData("tiny/model.safetensors"));
  for (const char* const name : {"image_start", "image_end", "image_newline"}) {
    EXPECT_EQ(InfoOf(checkpoint, name).type, standard.tensors().at(name).info.type);
    EXPECT_THAT(InfoOf(checkpoint, name).shape, ElementsAre(96));
  }
  for (int64_t n = 0; n < checkpoint.config().layer_count(); ++n) {
    const std::string name = fmt::format("layers.{}.ffn.gate.bias_vl", n);
    EXPECT_EQ(InfoOf(checkpoint, name).type, standard.tensors().at(name).info.type);
    EXPECT_THAT(InfoOf(checkpoint, name).shape, ElementsAre(5));
  }
}

TEST(Synth, TheFlatConfigHasTheVendorsNames) {
  const Path folder = CheckpointOfShape("odd")->folder();
  Json expected = Json::parse(R"({
    "dtype": "fp8", "expert_dtype": "fp4", "image_token_id": 300, "vocab_size": 301, "dim": 96,
    "moe_inter_dim": 96, "n_layers": 7, "n_heads": 3, "head_dim": 96, "rope_head_dim": 6,
    "q_lora_rank": 32, "o_lora_rank": 32, "o_groups": 3, "window_size": 7, "norm_eps": 1e-20,
    "n_routed_experts": 5, "n_shared_experts": 1, "n_activated_experts": 2, "swiglu_limit": 10,
    "score_func": "sqrtsoftplus", "route_scale": 1.5, "rope_theta": 10000,
    "compress_rope_theta": 160000, "rope_factor": 16, "original_seq_len": 65536, "beta_fast": 32,
    "beta_slow": 1, "compress_ratios": [3, 0, 3, 2, 0, 2, 2], "kv_source_layers": [0, 3],
    "index_source_layers": [0, 2, 3, 6], "index_n_heads": 3, "index_head_dim": 64, "index_topk": 7,
    "candidate_source_layer": 3, "candidate_topk_blocks": 4, "candidate_block_size": 3,
    "hc_mult": 3, "hc_sinkhorn_iters": 2, "hc_eps": 1e-6, "engram_layer_ids": [0, 6],
    "engram_max_ngram_size": 3, "engram_vocab_size": 200, "engram_n_heads": 3,
    "engram_head_dim": 32, "engram_pad_id": 2, "n_mtp_layers": 0, "dspark_block_size": 0,
    "dspark_noise_token_id": 299, "dspark_target_layer_ids": [], "dspark_markov_rank": 32,
    "dspark_n_routed_experts": 4, "dspark_n_activated_experts": 2})");
  const Config& config = CheckpointOfShape("odd")->config();
  expected["engram_num_embeddings"] = config.engram_table_rows;
  expected["engram_compressed_vocab_size"] = config.engram_classes;
  EXPECT_EQ(JsonAt(folder / "inference/config.json"), expected);
}

TEST(Synth, AShapeWithoutKvSourcesNeedsNoRopeScaling) {
  const ScratchFolder scratch;
  Json shape = Shape("windows-only");
  shape["rope_scaling"] = nullptr;
  WriteSynthetic(shape, kDefaultSeed, scratch.path());
  EXPECT_FALSE(JsonAt(scratch.path() / "inference/config.json").contains("rope_factor"));
}

TEST(Synth, TokenizerConfigSpellsTheSpecialTokensOfTheGivenVocabulary) {
  const ScratchFolder scratch;
  const Path tokenizer = scratch.path() / "tokenizer.json";
  const auto write = [&](const Json& vocabulary) {
    WriteFile(tokenizer,
              DumpJson({{"decoder", {{"type", "ByteLevel"}}}, {"model", {{"vocab", vocabulary}}}}));
    WriteSynthetic(Shape("least"), kDefaultSeed, scratch.path() / "model",
                   {.tokenizer = tokenizer});
  };
  write({{"<s>", 0}, {"</s>", 1}, {"<pad>", 2}, {"a", 3}, {"b", 4}});
  const Json config = JsonAt(scratch.path() / "model/tokenizer_config.json");
  EXPECT_EQ(config.at("bos_token"), "<s>");
  EXPECT_EQ(config.at("eos_token"), "</s>");
  EXPECT_EQ(config.at("pad_token"), "<pad>");
  EXPECT_REFUSED(write({{"a", 0}, {"b", 1}}), "vocab_size is 2");
}

TEST(Synth, ACheckpointWithoutTheExtrasIsTheSameModel) {
  const std::shared_ptr<const Checkpoint> whole = CheckpointOfShape("small");
  const ScratchFolder bare;
  std::vector<TensorInfo> tensors;
  std::string data;
  for (const auto& [name, tensor] : whole->files().front().tensors()) {
    if (name.starts_with("image_") || name.ends_with("bias_vl")) continue;
    tensors.push_back(tensor.info);
    data.append(tensor.data, tensor.data + tensor.info.bytes);
  }
  ASSERT_LT(tensors.size(), whole->files().front().tensors().size());
  WriteFile(bare.path() / "model.safetensors", SafetensorsHeader(tensors) + data);
  copy(whole->folder() / "tokenizer.json", bare.path());
  const Json text = JsonAt(whole->folder() / "config.json").at("text_config");
  WriteFile(bare.path() / "config.json", DumpJson({{"text_config", text}}));
  const Checkpoint opened(bare.path());
  EXPECT_EQ(Fingerprint(opened, ""), Fingerprint(*whole, ""));
  EXPECT_EQ(opened.config().image_token, kNone);
}

}  // namespace
}  // namespace lockstep
