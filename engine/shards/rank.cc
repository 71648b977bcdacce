#include "engine/shards/rank.h"

#include "base/json.h"
#include "engine/runtime.h"
#include "engine/shards/messages.h"
#include "engine/shards/shard.h"

namespace lockstep {

class Rank::Guest {
 public:
  Guest(Rank& rank, const Json& order) : chunk_(order.at("chunk")) {
    Knobs knobs = rank.knobs_;
    knobs.backend = order.at("backend");
    knobs.gemm = order.at("gemm");
    knobs.isa = order.at("isa");
    const int64_t first = order.at("first"), end = order.at("end");
    checkpoint_ = rank.Open(order.at("model").get<std::string>(), first, end, knobs);
    if (SignatureOf(*checkpoint_) != order.at("signature").get<std::string>())
      Refuse("{}: not the checkpoint, or not the build, that rank 0 has",
             checkpoint_->folder().string());
    const Config& c = checkpoint_->config();
    const int64_t floats_of_token =
        c.hidden + c.experts_per_token * (2 + 2 * c.expert_dim + c.hidden);
    backend_ = DeviceWeights::BackendFor(checkpoint_, knobs, WeightBytesOfRank(c, 1, end - first),
                                         4 * chunk_ * floats_of_token);
    shard_.emplace(*checkpoint_, first, end, *backend_);
  }

  std::string LinkEnd() const { return backend_->LinkEnd(); }
  void Join(const std::string& name, int rank, int ranks) {
    link_ = backend_->Join(name, rank, ranks);
  }

  void Run(const Order& order, Bytes inputs, const std::function<void(const std::string&)>& reply) {
    const ExpertBuffers buffers = Fit(order.tokens);
    std::string done(1, kDone);
    if (link_) reply(done);
    for (const op::PackedOut& input : buffers.Inputs()) {
      const int64_t bytes = input.count * input.width;
      if (link_) {
        link_->Receive(input.data, bytes, 0);
        continue;
      }
      LOCKSTEP_ASSERT(bytes <= std::ssize(inputs));
      backend_->Upload(inputs.first(bytes), input.data);
      inputs = inputs.subspan(bytes);
    }
    shard_->Run(order.layer, buffers, order.first_slot, order.end_slot);
    const op::PackedOut rows =
        buffers.routed.First(order.end_slot).From(order.first_slot).As<uint8_t>();
    if (link_) link_->Send(rows.data, rows.count * rows.width, 0);
    done.resize(link_ ? 1 : 1 + rows.count * rows.width);
    backend_->Download(rows.data, WritableBytesOf(done).subspan(1));
    if (!link_) reply(done);
  }

 private:
  ExpertBuffers Fit(int64_t tokens) {
    const Config& c = checkpoint_->config();
    size_t next = 0;
    const auto take = [&](int64_t rows_per_token, int64_t width, int64_t more_rows = 0) {
      if (next == memory_.size())
        memory_.push_back(backend_->Reserve(4 * (chunk_ * rows_per_token + more_rows) * width));
      Memory& memory = *memory_[next++];
      const int64_t rows = tokens * rows_per_token + more_rows;
      memory.Commit(4 * rows * width);
      return op::Out{reinterpret_cast<float*>(memory.data()), rows, width, width};
    };
    const int64_t k = c.experts_per_token;
    return {take(1, c.hidden),        take(0, 1, c.experts + 1).As<int32_t>(),
            take(k, 1).As<int32_t>(), take(k, 1),
            take(k, c.expert_dim),    take(k, c.expert_dim),
            take(k, c.hidden)};
  }

  std::shared_ptr<const Checkpoint> checkpoint_;
  int64_t chunk_;
  std::unique_ptr<Backend> backend_;
  std::optional<Shard> shard_;
  std::vector<std::unique_ptr<Memory>> memory_;
  std::unique_ptr<Link> link_;
};

Rank::Rank(Knobs knobs, int rank, int ranks)
    : knobs_(std::move(knobs)), rank_(rank), ranks_(ranks) {}
Rank::~Rank() = default;

std::shared_ptr<const Checkpoint> Rank::Open(const Path& folder, int64_t first, int64_t end,
                                             const Knobs& knobs) {
  auto checkpoint = std::make_shared<const Checkpoint>(folder);
  std::string identity =
      fmt::format("{} {} {} {}", knobs.backend, first, end, SignatureOf(*checkpoint));
  for (const SafetensorsFile& file : checkpoint->files()) identity += file.file().identity();
  if (identity == kept_.identity) return kept_.checkpoint;
  const int64_t bytes = WeightBytesOfRank(checkpoint->config(), 1, end - first);
  // Other experts of the same weights must not come on top of those.
  if (bytes >= kept_.bytes || kept_.checkpoint->folder() == folder)
    kept_ = {identity, bytes, checkpoint, DeviceWeights::Of(checkpoint, knobs)};
  return checkpoint;
}

void Rank::Forget(int64_t engine) { guests_.erase(engine); }

void Rank::Answer(int64_t engine, std::string_view message,
                  const std::function<void(const std::string&)>& reply) {
  Order order{};
  LOCKSTEP_ASSERT(message.size() >= sizeof(order));
  std::memcpy(&order, message.data(), sizeof(order));
  message.remove_prefix(sizeof(order));
  bool replied = false;
  const auto once = [&](const std::string& text) {
    replied = true;
    reply(text);
  };
  const auto fail = [&](const std::string& cause) {
    if (replied) Refuse("rank {}: {}", rank_, cause);
    reply(kRefused + cause);
  };
  try {
    if (order.kind == Order::Kind::kOpen)
      guests_.emplace(engine, std::make_unique<Guest>(*this, Json::parse(message)));
    LOCKSTEP_ASSERT(guests_.contains(engine));
    if (order.kind == Order::Kind::kRun) return guests_[engine]->Run(order, BytesOf(message), once);
    once(kDone + (order.kind == Order::Kind::kOpen ? guests_[engine]->LinkEnd() : ""));
    if (order.kind == Order::Kind::kJoin)
      guests_[engine]->Join(std::string(message), rank_, ranks_);
  } catch (const InputError& error) {
    fail(error.what());
  } catch (const std::bad_alloc&) {
    fail("out of memory");
  }
}

}  // namespace lockstep
