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

Digest ReadEverything(const Checkpoint& checkpoint) {
  Hasher hasher;
  hasher.Add(SettingsDigest(checkpoint));
  Weights weights = checkpoint.weights();
  ForEachWeight(checkpoint.config(), weights, [&](const WeightLayout& layout, const Matrix& m) {
    hasher.Add(BytesOf(layout.values.name)).Add(BytesOf(layout.values.shape));
    hasher.Add(Bytes(m.values, m.value_bytes())).Add(Bytes(m.scales, m.scale_bytes()));
  });
  return hasher.Finish();
}

// The fingerprint, then a digest of it, so that a damaged note is not believed.
std::string Note(const Digest& fingerprint) {
  const Digest check = Hasher().Add(fingerprint).Finish();
  return std::string(fingerprint.begin(), fingerprint.end()).append(check.begin(), check.end());
}

}  // namespace

Digest Fingerprint(const Checkpoint& checkpoint, const Path& cache, int64_t remember_above_bytes) {
  int64_t bytes = 0;
  Hasher identity;
  identity.Add(SettingsDigest(checkpoint));
  for (const SafetensorsFile& file : checkpoint.files()) {
    bytes += std::ssize(file.file().bytes());
    identity.Add(BytesOf(file.file().identity() + "\n"));
  }
  if (cache.empty() && bytes > kAnnounceAboveBytes) {
    fmt::print(stderr,
               "[fingerprint] reading the {} GiB of {}; with a cache_dir it would be remembered\n",
               bytes >> 30, checkpoint.folder().string());
  }
  if (bytes <= remember_above_bytes || cache.empty()) return ReadEverything(checkpoint);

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
               checkpoint.folder().string());
  }
  fingerprint = ReadEverything(checkpoint);
  try {
    MakeFolder(path.parent_path());
    WriteFile(path, Note(fingerprint));
  } catch (const InputError& error) {
    fmt::print(stderr, "[fingerprint] not remembered: {}\n", error.what());
  }
  return fingerprint;
}

}  // namespace lockstep
