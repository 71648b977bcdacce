#include "model/checkpoint.h"

#include "model/fingerprint.h"
#include "model/test_models.h"

namespace lockstep {
namespace {

class CheckpointTest : public testing::Test {
 protected:
  CheckpointTest() { WriteSynthetic(Shape("small"), kDefaultSeed, folder(), {300'000}); }

  Path folder() const { return scratch_.path() / "model"; }
  Path shard() const { return Checkpoint(folder()).files().front().file().path(); }
  std::string Refusal() const {
    return RefusalOf([&] { const Checkpoint opened(folder()); });
  }
  void Replace(const Path& path, const std::string& from, const std::string& to) const {
    std::string content = ContentOf(path);
    WriteFile(path, content.replace(content.find(from), from.size(), to));
  }
  void Configure(const std::string& key, const Json& value) const {
    Json config = ReadJson(folder() / "config.json", 1 << 20);
    config["text_config"][key] = value;
    WriteFile(folder() / "config.json", DumpJson(config));
  }

  ScratchFolder scratch_;
};

TEST_F(CheckpointTest, ShardsHoldTheSameModelAsOneFile) {
  const Digest whole = Fingerprint(*CheckpointOfShape("small"), "");
  ASSERT_GT(Checkpoint(folder()).files().size(), 1);
  EXPECT_EQ(Fingerprint(Checkpoint(folder()), ""), whole);
  remove(folder() / "model.safetensors.index.json");
  WriteFile(folder() / "engram.json", "never read");
  EXPECT_EQ(Fingerprint(Checkpoint(folder()), ""), whole);
}

TEST_F(CheckpointTest, ARememberedFingerprintFollowsEveryWeightAndSetting) {
  const auto remembered = [&] { return Fingerprint(Checkpoint(folder()), scratch_.path(), 0); };
  const Digest first = remembered();
  EXPECT_EQ(remembered(), first);
  for (const auto& note : std::filesystem::directory_iterator(scratch_.path() / "fingerprints")) {
    WriteFile(note.path(), std::string(32, 'x'));
  }
  EXPECT_EQ(remembered(), first);
  std::string bytes = ContentOf(shard());
  bytes[bytes.size() - 100] ^= 1;
  WriteFile(shard(), bytes);
  const Digest second = remembered();
  EXPECT_NE(second, first);
  Configure("rope_theta", 10001);
  EXPECT_NE(remembered(), second);
}

TEST_F(CheckpointTest, NamesAMissingShard) {
  const Path path = shard();
  remove(path);
  EXPECT_THAT(Refusal(), HasSubstr(path.string() + ": this shard is missing"));
}

TEST_F(CheckpointTest, NamesATruncatedShard) {
  const Path path = shard();
  for (const uintmax_t size : {file_size(path) - 1, uintmax_t{100}, uintmax_t{3}, uintmax_t{0}}) {
    resize_file(path, size);
    EXPECT_THAT(Refusal(), HasSubstr(path.string() + ": truncated"));
  }
}

TEST_F(CheckpointTest, NamesAWrongType) {
  Replace(shard(), R"("BF16")", R"("F16" )");
  EXPECT_THAT(Refusal(), HasSubstr("has type F16, but must have BF16"));
}

TEST_F(CheckpointTest, NamesAWrongShape) {
  Configure("q_lora_rank", 64);
  EXPECT_THAT(Refusal(), HasSubstr("has shape [32, 64], but config.json implies [64, 64]"));
}

TEST_F(CheckpointTest, NamesTheKeyOfABadConfiguration) {
  const std::string sound = ContentOf(folder() / "config.json");
  const Json changes = Json::parse(R"({
    "hidden_size": 65, "sliding_window": 0, "qk_rope_head_dim": 3, "num_experts_per_tok": 13,
    "compress_ratios": [0, 2, 1, 2, 1], "kv_source_layer_ids": [1, 2, 4], "hc_mult": "4",
    "candidate_source_layer_id": 1, "candidate_topk_blocks": 1, "scoring_func": "softmax",
    "engram_compressed_vocab_size": 5, "vocab_size": null, "max_position_embeddings": 1e30})");
  for (const auto& change : changes.items()) {
    Configure(change.key(), change.value());
    EXPECT_THAT(Refusal(), AllOf(HasSubstr(change.key()), HasSubstr(folder().string())));
    WriteFile(folder() / "config.json", sound);
  }
}

TEST_F(CheckpointTest, ReadsAConfigurationSavedOnWindows) {
  std::string utf16 = "\xFF\xFE";
  for (const char c : ContentOf(folder() / "config.json")) {
    if (c == '\n') utf16 += std::string("\r\0", 2);
    utf16 += {c, '\0'};
  }
  WriteFile(folder() / "config.json", utf16);
  EXPECT_EQ(Checkpoint(folder()).config().window, 8);
}

TEST_F(CheckpointTest, RefusesDeepNesting) {
  WriteFile(folder() / "config.json", std::string(100'000, '['));
  EXPECT_THAT(Refusal(), HasSubstr("nested deeper than the limit of 64"));
}

TEST_F(CheckpointTest, AnIndexCannotLeadOutOfTheFolder) {
  Replace(folder() / "model.safetensors.index.json", "model-0", "../model-0");
  EXPECT_THAT(Refusal(), HasSubstr("must name a file in the checkpoint's folder"));
}

}  // namespace
}  // namespace lockstep
