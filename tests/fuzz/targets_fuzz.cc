#include <algorithm>

#include "base/summed_file.h"
#include "bench/stored_report.h"
#include "golden/npy.h"
#include "harness/diagnosis/repro_file.h"
#include "harness/protocol/remote_subject.h"
#include "model/token_file.h"
#include "tests/fuzz/targets.h"

namespace lockstep {
namespace {

Path Holding(const Path& path, std::string_view content) {
  OverwrittenFile(path).Write({BytesOf(content)});
  return path;
}

FuzzTarget SafetensorsTarget(const Path& file) {
  const std::vector<TensorInfo> tensors = {{"a", "F32", {2, 3}, 24}, {"b", "I8", {8}, 8}};
  const std::string whole = SafetensorsHeader(tensors) + std::string(32, 'x');
  return {
      "safetensors", {whole, whole.substr(8, whole.size() - 40)}, [file](std::string_view input) {
        // A header alone is given its length, or few changes would get past that.
        const std::array length = {uint64_t{input.size()}};
        const std::string room(input.starts_with('{') ? 32 : 0, 'x');
        OverwrittenFile(file).Write(
            {BytesOf(length).first(room.empty() ? 0 : 8), BytesOf(input), BytesOf(room)});
        const SafetensorsFile opened(file);
        const Bytes all = opened.file().bytes();
        for (const auto& [name, tensor] : opened.tensors()) {
          LOCKSTEP_ASSERT(tensor.data >= all.data() && tensor.info.bytes >= 0 &&
                          tensor.data + tensor.info.bytes <= all.data() + all.size());
        }
      }};
}

// The checksum is put right, and the engine goes on from whatever state it takes.
FuzzTarget SnapshotTarget(const Path& file, const Model& model) {
  const std::shared_ptr<Subject> engine =
      EngineSubject(model, {.prealloc_tokens = 0, .threads = 1});
  std::vector<std::string> seeds;
  for (const int64_t tokens : {1, 22}) {
    engine->Feed(std::vector<int32_t>(tokens, 7), Logits::kNone);
    engine->Save(file);
    const std::string saved = ReadFile(file, 1 << 20);
    seeds.push_back(saved.substr(0, saved.size() - sizeof(Digest)));
  }
  return {"snapshot", seeds, [file, engine](std::string_view input) {
            const Digest sum = Hasher().Add(BytesOf(input)).Finish();
            OverwrittenFile(file).Write({BytesOf(input), sum});
            engine->Restore(file);
            engine->Feed(std::array{1, 2}, Logits::kLast);
            engine->Feed(std::array{3}, Logits::kLast);
          }};
}

FuzzTarget NpyTarget(const Path& file) {
  const auto npy = [](const std::string& header, size_t bytes) {
    return std::string("\x93NUMPY\x01\x00", 8) + static_cast<char>(header.size()) + '\0' + header +
           std::string(bytes, '\1');
  };
  return {"npy",
          {npy("{'descr': '<f4', 'fortran_order': False, 'shape': (2, 3), }", 24),
           npy("{'descr': '<f2', 'fortran_order': True, 'shape': (2, 1, 2), }", 8),
           npy("{'descr': '<i8', 'fortran_order': False, 'shape': (), }", 8)},
          [file](std::string_view input) {
            const Dataset dataset = ReadNpy(Holding(file, input));
            double count = 1;
            for (const int64_t axis : dataset.shape) count *= static_cast<double>(axis);
            LOCKSTEP_ASSERT(count == static_cast<double>(dataset.words.size()));
          }};
}

// Its output is given, whatever it is asked.
class RecordedPeer final : public Peer {
 public:
  RecordedPeer(std::string_view output, Path logits, int64_t vocab)
      : output_(output), logits_(std::move(logits)), row_(vocab) {}

  void Exchange(std::string_view /*request*/, double /*seconds*/,
                const std::function<bool(const std::string&)>& is_reply,
                const std::function<void()>& /*waiting*/) override {
    OverwrittenFile file(logits_);
    WriteNpy(row_, std::ssize(row_), file);
    for (size_t end = 0; (end = output_.find('\n')) != std::string_view::npos;) {
      const std::string line(output_.substr(0, end + 1));
      output_.remove_prefix(end + 1);
      if (is_reply(line)) return;
    }
    throw EngineBroke(EngineBroke::How::kEnded, "it closed its output");
  }
  std::set<pid_t> Descendants() const override { return {}; }

 private:
  std::string_view output_;
  Path logits_;
  std::vector<float> row_;
};

FuzzTarget RepliesTarget(const Model& model) {
  const std::string seed = R"(loading
{"id":1,"protocol":1,"name":"x","vocab":384,"max_context":99,"can":["blocks","prompt","counters","memory"],"build":{"commit":"c","isa":"i","threads":2,"exact":true}}
{"id":2,"position":0,"error":null}
{"id":3,"position":2}
{"id":4,"bytes":10}
{"id":5,"position":2}
{"id":6,"position":3,"reused":1}
{"id":7,"work":{"tokens":4},"committed_bytes":{"window":8}}
{"id":8,"device_peak_bytes":5,"device_seconds":0.5}
)";
  const std::string boasting =
      std::string(seed).insert(seed.find(R"(2,"exact")"), "1000000000000000000");
  return {"replies", {seed, boasting}, [model](std::string_view input) {
            Launcher launcher("", std::nullopt, "");
            RemoteSubject engine(
                launcher, *model.checkpoint,
                std::make_unique<RecordedPeer>(input, launcher.exchange / "logits.npy",
                                               model.config().vocab));
            engine.Reset();
            engine.Feed(std::array{1, 2}, Logits::kLast);
            engine.Save("snapshot");
            engine.Restore("snapshot");
            engine.Prompt(std::array{1, 2, 3}, nullptr);
            engine.AskCounters();
            engine.AskMemory();
            LOCKSTEP_ASSERT(engine.build().threads >= 0);
          }};
}

// The files that people write.
std::vector<FuzzTarget> TextTargets(const Path& file, const Model& model) {
  const auto text = [](std::string_view input) { return DecodeText(std::string(input)); };
  const std::string repro =
      R"({"repro":1,"shape":{"hc_mult":2},"knobs":{"DSV41_THREADS":2},"seed":3,
"start":5,"state":"fed","steps":[{"do":"begin","tokens":1},{"do":"save"},{"do":"feed","tokens":2,"logits":"all"}]})";
  const std::string report = R"({"kind":"bench","version":1,"arithmetic":1,"model":"toy",
"revision":"1017","fingerprint":"0","tokens":8,"steps":8,"seed":0,"knobs":{"A":"b"},"cases":[{"name":"n",
"outcome":"right","row":"replay","state":"fed","block":1,"context":64,"digest":"d","work":{"tokens":8}}]})";
  return {{"tokens",
           {"[1, 2]\r\n# three\n3.0e0", std::string("\xFF\xFE\x31\0\n\0", 6)},
           [text](std::string_view input) { ParseTokens(text(input), "tokens", 384); }},
          {"config",
           {ReadFile(model.checkpoint->folder() / "config.json", 1 << 20)},
           [text](std::string_view input) {
             const Config config = ParseConfig(text(input), "config");
             LOCKSTEP_ASSERT(StateBytes(config, config.max_context) >= 0);
           }},
          {"repro",
           {repro},
           [text](std::string_view input) { ReproText(ParseRepro(text(input), "repro")); }},
          {"report", {report}, [file](std::string_view input) {
             const StoredReport stored(Holding(file, input));
           }}};
}

}  // namespace

bool FuzzTarget::Takes(std::string_view input) const {
  try {
    read(input);
    return true;
  } catch (const InputError& error) {
    LOCKSTEP_ASSERT(std::string_view(error.what()).find('\n') == std::string_view::npos);
    return false;
  } catch (const EngineBroke&) {
    return false;
  }
}

std::vector<FuzzTarget> FuzzTargets(const Path& folder) {
  const Model model = SyntheticModel(
      R"({"max_position_embeddings": 4096, "sliding_window": 4, "index_topk": 4, "hidden_size": 32,
          "candidate_topk_blocks": 3, "candidate_block_size": 4, "hc_sinkhorn_iters": 1})",
      0, Revision::k1017, folder / "model");
  const Path file = folder / "input";
  std::vector<FuzzTarget> targets = {SafetensorsTarget(file), SnapshotTarget(file, model),
                                     NpyTarget(file), RepliesTarget(model)};
  std::ranges::move(TextTargets(file, model), std::back_inserter(targets));
  return targets;
}

}  // namespace lockstep
