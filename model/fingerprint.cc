#include "model/fingerprint.h"

#include <algorithm>

#include "base/error.h"

namespace lockstep {
namespace {

constexpr int64_t kAnnounceAboveBytes = int64_t{16} << 30;

// The settings that the sizes of the weights do not already show.
Digest SettingsDigest(const Checkpoint& checkpoint) {
  const Config& c = checkpoint.config();
  const std::array reals = {c.norm_eps,     c.rope_theta,     c.compress_rope_theta, c.yarn_factor,
                            c.yarn_context, c.yarn_beta_fast, c.yarn_beta_slow,      c.route_scale,
                            c.swiglu_limit, c.hc_eps};
  std::vector<int64_t> integers = {c.rope_dim,
                                   c.o_groups,
                                   c.window,
                                   c.index_topk,
                                   c.candidate_blocks,
                                   c.candidate_block_size,
                                   c.experts_per_token,
                                   c.normalise_routes,
                                   c.sinkhorn_iters,
                                   c.ngram,
                                   c.engram_heads,
                                   c.engram_least_prime,
                                   c.engram_pad_token};
  for (const LayerConfig& layer : c.layers) {
    integers.insert(integers.end(), {layer.ratio, layer.engram, layer.makes_candidates});
  }
  Hasher hasher;
  hasher.Add(BytesOf(reals)).Add(BytesOf(integers)).Add(BytesOf(checkpoint.engram().classes));
  return hasher.Finish();
}

Digest DraftSettingsDigest(const DraftConfig& draft) {
  const std::array<int64_t, 4> integers = {draft.places, draft.noise_token, draft.experts_per_token,
                                           draft.normalise_routes ? 1 : 0};
  return Hasher().Add(BytesOf(integers)).Add(BytesOf(draft.targets)).Finish();
}

using WeightVisitor = std::function<void(const WeightLayout&, Matrix&)>;

// The text model or the draft head.
struct ModelPart {
  Digest settings;
  std::function<void(const WeightVisitor&)> for_each_weight;
  std::vector<const SafetensorsFile*> files{};
  int64_t bytes = 0;

  Digest ReadEverything() const {
    Hasher hasher;
    hasher.Add(settings);
    for_each_weight([&](const WeightLayout& layout, const Matrix& m) {
      hasher.Add(BytesOf(layout.values.name)).Add(BytesOf(layout.values.shape));
      hasher.Add(Bytes(m.values, m.value_bytes())).Add(Bytes(m.scales, m.scale_bytes()));
    });
    return hasher.Finish();
  }
};

// The fingerprint, then a digest of it, so that a damaged note is not believed.
std::string Note(const Digest& fingerprint) {
  const Digest check = Hasher().Add(fingerprint).Finish();
  return std::string(fingerprint.begin(), fingerprint.end()).append(check.begin(), check.end());
}

Digest FingerprintOf(const ModelPart& part, const Path& folder, const Path& cache,
                     int64_t remember_above_bytes) {
  const int64_t bytes = part.bytes;
  Hasher identity;
  identity.Add(part.settings);
  for (const SafetensorsFile* const file : part.files)
    identity.Add(BytesOf(file->file().identity() + "\n"));
  if (cache.empty() && bytes > kAnnounceAboveBytes) {
    fmt::print(stderr,
               "[fingerprint] reading the {} GiB of {}; with a cache_dir it would be remembered\n",
               bytes >> 30, folder.string());
  }
  if (bytes <= remember_above_bytes || cache.empty()) return part.ReadEverything();

  const Path path = cache / "fingerprints" / Hex(identity.Finish());
  Digest fingerprint{};
  try {
    const std::string note = ReadFile(path, 1 << 20);
    std::copy_n(note.begin(), std::min(note.size(), fingerprint.size()), fingerprint.begin());
    if (note == Note(fingerprint)) return fingerprint;
  } catch (const InputError&) {
    // Not remembered yet.
  }
  if (bytes > kAnnounceAboveBytes) {
    fmt::print(stderr, "[fingerprint] reading the {} GiB of {} once\n", bytes >> 30,
               folder.string());
  }
  fingerprint = part.ReadEverything();
  try {
    MakeFolder(path.parent_path());
    WriteFile(path, Note(fingerprint));
  } catch (const InputError& error) {
    fmt::print(stderr, "[fingerprint] not remembered: {}\n", error.what());
  }
  return fingerprint;
}

}  // namespace

Digest Fingerprint(const Checkpoint& checkpoint, const Path& cache, int64_t remember_above_bytes) {
  Weights weights = checkpoint.weights();
  ModelPart part{SettingsDigest(checkpoint), [&](const WeightVisitor& visit) {
                   ForEachWeight(checkpoint.config(), weights, visit);
                 }};
  for (const SafetensorsFile& file : checkpoint.files()) {
    part.files.push_back(&file);
    part.bytes += std::ssize(file.file().bytes());
  }
  return FingerprintOf(part, checkpoint.folder(), cache, remember_above_bytes);
}

Digest DraftFingerprint(const Checkpoint& checkpoint, const Path& cache,
                        int64_t remember_above_bytes) {
  const Config& config = checkpoint.config();
  if (!config.has_draft()) return {};
  DraftWeights weights = checkpoint.draft_weights();
  ModelPart part{DraftSettingsDigest(config.draft),
                 [&](const WeightVisitor& visit) { ForEachDraftWeight(config, weights, visit); }};
  for (const auto* const files : {&checkpoint.files(), &checkpoint.draft_files()}) {
    for (const SafetensorsFile& file : *files) part.files.push_back(&file);
  }
  part.for_each_weight([&](const WeightLayout& layout, const Matrix& /*matrix*/) {
    part.bytes += layout.values.bytes + layout.scales.bytes;
  });
  return FingerprintOf(part, checkpoint.folder(), cache, remember_above_bytes);
}

}  // namespace lockstep
