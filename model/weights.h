// The weights of the text model and of the draft head, and where the released layout keeps each.
#ifndef LOCKSTEP_MODEL_WEIGHTS_H_
#define LOCKSTEP_MODEL_WEIGHTS_H_

#include <functional>
#include <string>
#include <vector>

#include "model/config.h"
#include "model/matrix.h"
#include "model/safetensors.h"

namespace lockstep {

// What a sublayer has around its function.
struct SublayerWeights {
  Matrix fn, base, scale, norm;
};

struct AttentionWeights {
  Matrix sink, wq_a, q_norm, wq_b, wkv, kv_norm, wo_a, wo_b;
};

// Of a kv source. With a ratio of 1 there is no wgate.
struct CompressorWeights {
  Matrix wkv, wgate, norm, wk, k_norm;
};

// Of an index source.
struct IndexerWeights {
  Matrix wq_b, weights_proj;
};

struct ExpertWeights {
  Matrix w1, w2, w3;
};

struct EngramWeights {
  Matrix table, wkv, q_weight, k_weight;
};

// A part that the layer lacks has matrices of no rows.
struct LayerWeights {
  EngramWeights engram;
  SublayerWeights around_attention, around_experts;
  AttentionWeights attention;
  CompressorWeights compressor;
  IndexerWeights indexer;
  Matrix gate, gate_bias;
  std::vector<ExpertWeights> experts;
  ExpertWeights shared_expert;
};

struct Weights {
  Matrix embed, norm, head;
  std::vector<LayerWeights> layers;
};

struct DraftWeights {
  Matrix main_proj, main_norm;
  Weights stages;  // Its embedding and its head are the text model's.
  Matrix markov_embed, markov_head, confidence;
};

// How one matrix is stored. Its scales, if it has any, are a tensor of their own.
struct WeightLayout {
  TensorInfo values;
  TensorInfo scales;
};

// Gives each matrix of `weights` its format and shape, keeps its pointers, and visits it.
void ForEachWeight(const Config& config, Weights& weights,
                   const std::function<void(const WeightLayout&, Matrix&)>& visit);

// Likewise for the tensors `mtp.*`, if the configuration has a draft head.
void ForEachDraftWeight(const Config& config, DraftWeights& weights,
                        const std::function<void(const WeightLayout&, Matrix&)>& visit);

// Visits the tensors that only image tokens use but that other engines demand even without a vision
// tower: each router's second bias, and the embeddings that frame an image.
void ForEachImageWeight(const Config& config,
                        const std::function<void(const WeightLayout&, Matrix&)>& visit);

}  // namespace lockstep

#endif  // LOCKSTEP_MODEL_WEIGHTS_H_
