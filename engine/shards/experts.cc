#include "engine/shards/experts.h"

#include <set>

#include "base/json.h"

namespace lockstep {
namespace {

void ThrowIfRefused(const std::string& refusal) {
  if (refusal.find(": out of memory") != std::string::npos) throw ResourceError(refusal);
  if (!refusal.empty()) Refuse("{}", refusal);
}

}  // namespace

int64_t RanksOf(const Knobs& knobs) {
  return knobs.relay.empty()
             ? 1
             : std::stoll(Socket::Connect(Path(knobs.relay) / kRelaySocket).ReadMessage());
}

Experts::Experts(const Checkpoint& checkpoint, const Knobs& knobs, Backend& backend)
    : backend_(backend) {
  if (!knobs.relay.empty()) relay_ = Socket::Connect(Path(knobs.relay) / kRelaySocket);
  const int64_t processes = relay_ ? std::stoll(relay_->ReadMessage()) : 1;
  starts_ = ShardStarts(knobs.shards, checkpoint.config().experts, processes);
  if (ranks() != processes) relay_.reset();
  own_.reserve(ranks());
  for (int i = 0; i < (relay_ ? 1 : ranks()); ++i)
    own_.emplace_back(checkpoint, starts_[i], starts_[i + 1], backend);
  on_ranks_ = relay_.has_value();
  if (on_ranks_) OpenRanks(checkpoint, knobs);
}

Experts::Experts(const Config& config, const Weights& weights, Backend& backend)
    : backend_(backend), starts_({0, config.experts}) {
  own_.emplace_back(config, weights, 0, config.experts, backend);
}

std::optional<std::string> Experts::Reply(int rank, std::string& refusal) const {
  std::string reply = relay_->ReadMessage();
  if (reply.starts_with(kDone)) return reply.erase(0, 1);
  refusal = fmt::format("rank {}: {}", rank, reply.substr(1));
  return std::nullopt;
}

std::vector<std::string> Experts::AskAll(const std::function<std::string(int)>& message) const {
  for (int rank = 1; rank < ranks(); ++rank) relay_->WriteMessage(message(rank));
  std::string refusal;
  std::vector<std::string> replies;
  for (int rank = 1; rank < ranks(); ++rank) replies.push_back(Reply(rank, refusal).value_or(""));
  ThrowIfRefused(refusal);
  return replies;
}

void Experts::OpenRanks(const Checkpoint& checkpoint, const Knobs& knobs) {
  const std::vector<std::string> theirs = AskAll([&](int rank) {
    const Json shard = {{"model", absolute(checkpoint.folder()).string()},
                        {"signature", SignatureOf(checkpoint)},
                        {"first", starts_[rank]},
                        {"end", starts_[rank + 1]},
                        {"backend", knobs.backend},
                        {"gemm", knobs.gemm},
                        {"isa", knobs.isa},
                        {"chunk", knobs.chunk_tokens}};
    return Order{Order::Kind::kOpen}.Message() + DumpJson(shard);
  });
  if (knobs.link == "mpi") return;
  std::set<std::string> ends(theirs.begin(), theirs.end());
  ends.insert(backend_.LinkEnd());
  if (ends.contains("") || std::ssize(ends) < ranks()) {
    if (knobs.link == "nccl")
      Refuse("DSV41_EP_LINK is nccl, but not every rank has NCCL and a GPU of its own");
    return;
  }
  const std::string name = backend_.NewLinkName();
  AskAll([&](int /*rank*/) { return Order{Order::Kind::kJoin}.Message() + name; });
  link_ = backend_.Join(name, 0, ranks());
}

void Experts::Run(int64_t layer, const ExpertBuffers& buffers) {
  if (!sharded()) return own_.front().Run(layer, buffers, 0, buffers.routed.count);
  std::vector<int32_t> bounds(buffers.bounds.count);
  backend_.Download(buffers.bounds.data, WritableBytesOf(bounds));
  std::vector<int64_t> slots;  // Where each shard's begin.
  slots.reserve(starts_.size());
  for (const int64_t expert : starts_) slots.push_back(bounds[expert]);
  if (!on_ranks_) {
    for (size_t i = 0; i < own_.size(); ++i) own_[i].Run(layer, buffers, slots[i], slots[i + 1]);
    return;
  }
  if (!relay_) Refuse("an exchange with the other ranks was broken off; make a new engine");
  std::string refusal;
  try {
    refusal = RunOnRanks(layer, buffers, slots);
  } catch (...) {
    relay_.reset();
    throw;
  }
  ThrowIfRefused(refusal);
}

std::string Experts::RunOnRanks(int64_t layer, const ExpertBuffers& buffers,
                                const std::vector<int64_t>& slots) {
  std::string inputs;
  for (const op::PackedOut& input : buffers.Inputs()) {
    const size_t at = inputs.size();
    if (link_) break;
    inputs.resize(at + input.count * input.width);
    backend_.Download(input.data, WritableBytesOf(inputs).subspan(at));
  }

  std::vector<int> busy;
  for (int rank = 1; rank < ranks(); ++rank) {
    const bool needed = slots[rank] < slots[rank + 1];
    relay_->WriteMessage(
        needed ? Order{Order::Kind::kRun, layer, buffers.x8.count, slots[rank], slots[rank + 1]}
                         .Message() +
                     inputs
               : "");
    if (needed) busy.push_back(rank);
  }
  // A rank that has agreed is seen through, even if another has refused.
  std::string refusal;
  if (link_) {
    std::erase_if(busy, [&](int rank) { return !Reply(rank, refusal); });
    for (const int rank : busy) {
      for (const op::PackedOut& input : buffers.Inputs())
        link_->Send(input.data, input.count * input.width, rank);
    }
  }
  own_.front().Run(layer, buffers, 0, slots[1]);
  for (const int rank : busy) {
    const op::PackedOut rows =
        buffers.routed.First(slots[rank + 1]).From(slots[rank]).As<uint8_t>();
    if (link_) {
      link_->Receive(rows.data, rows.count * rows.width, rank);
    } else if (const std::optional<std::string> reply = Reply(rank, refusal)) {
      LOCKSTEP_ASSERT(std::ssize(*reply) == rows.count * rows.width);
      backend_.Upload(BytesOf(*reply), rows.data);
    }
  }
  return refusal;
}

}  // namespace lockstep
