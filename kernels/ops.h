// Every operation that a back end runs, as plain data. docs/arithmetic.md fixes their bits.
//
// Operations know nothing of sequences. Whatever depends on the position reaches them through a
// buffer, never as a field, so a recorded pass can be replayed elsewhere in the sequence.
// Rows correspond one to one, unless a comment says otherwise.
#ifndef LOCKSTEP_KERNELS_OPS_H_
#define LOCKSTEP_KERNELS_OPS_H_

#include <variant>

#include "kernels/rows.h"
#include "model/matrix.h"

namespace lockstep::op {

using In = Rows<const float>;
using Out = Rows<float>;
using PackedIn = Rows<const uint8_t>;
using PackedOut = Rows<uint8_t>;
using IdsIn = Rows<const int32_t>;
using IdsOut = Rows<int32_t>;
// One number for each row.
using Index = const int32_t*;

// Moving rows.

// to[index[i]] = from[i], unless index[i] is negative.
struct Scatter {
  PackedIn from;
  Index index;
  PackedOut to;
};

struct Pack {
  Quantiser quantiser;
  In from;
  PackedOut to;
};

// to[i] = from[index[i]], or zeros if that is negative. Without an index, to[i] = from[i].
struct Unpack {
  Quantiser quantiser;
  PackedIn from;
  Index index;
  Out to;
};

// Building blocks. `from` and `to` may be the same rows.

// Q8, there and back.
struct Quantise {
  In from;
  Out to;
};

struct Norm {
  Matrix gain;
  float eps;
  In from;
  Out to;
};

// For R rotated values, a row of `turns` is each pair's (cos, cos), then each pair's (-sin, sin).
struct Turns {
  Index positions;
  const float* frequencies;
  Out turns;
};

// Turns the end of each head of each row.
struct Rotate {
  In turns;
  int64_t head_dim;
  bool back;
  Out heads;
};

// y = weight . x, rounded to bfloat16 if `round`. With several groups, the g-th part of x goes
// through the g-th slice of the weight's rows.
struct Product {
  Matrix weight;
  int64_t groups;
  bool round;
  In x;
  Out y;
};

// The stream, whose rows are the copies end to end.

// Starts every copy as the token's row of `table`, and the reading weights as (1, 0, ..., 0).
struct Embed {
  Matrix table;
  Index tokens;
  Out stream;
  Out reading;
};

// Turns each row of `mixing` from fn . stream into the next reading weights, the writing weights
// and the matrix that mixes the copies, end to end.
struct Mix {
  Matrix base;
  Matrix scale;
  int64_t copies;
  int64_t sinkhorn_iters;
  float norm_eps;
  float hc_eps;
  In stream;
  Out mixing;
};

// The copies' weighted sum.
struct Read {
  In stream;
  In reading;
  Out x;
};

// Mixes the copies, adds y, and moves on to the next reading weights.
struct Write {
  In y;
  In mixing;
  Out stream;
  Out reading;
};

// Adds the value at the end of `keys_then_value` to each copy, through that copy's gate.
struct AddEngram {
  Matrix q_weight;
  Matrix k_weight;
  float eps;
  In keys_then_value;
  Out gates;
  Out stream;
};

// Attention.

// Averages each group's v by the softmax of its g; a row of `block` or `open` is v, then g.
// A member m >= 0 is block[m], and a negative one is open[~m].
struct Pool {
  In block;
  In open;
  IdsIn members;
  Out averages;
};

// Scores the first visible[i] keys for query i, and picks the best.
struct Pick {
  enum class Candidates { kIgnore, kMake, kUse };

  PackedIn queries;  // Q4k: a row for each head of each query.
  In head_weights;   // Before the factor 1 / sqrt(key_dim x heads).
  PackedIn keys;     // Q4k.
  int64_t key_dim;
  Index visible;
  Candidates mode;
  int64_t block_size;
  IdsOut candidates;  // Ascending, then -1.
  IdsOut picks;       // Likewise.
  Out margins;        // The picks' margin and cut, then the candidates' margin if they are made.
};

// Replaces each head's query by its output. Query i sees window[begin[i]] up to window[end[i] - 1],
// then compressed[j] for each of its picks j, of which there may be no columns.
struct Attend {
  Matrix sinks;
  In window;
  Index begin;
  Index end;
  PackedIn compressed;  // Q4c.
  IdsIn picks;
  Out heads;
};

// Experts. A slot is one token's visit to one expert.

struct Route {
  Matrix bias;
  bool normalise;
  float scale;
  In logits;
  IdsOut chosen;  // Ascending.
  Out weights;
  Out margins;
};

// Numbers the slots by expert, then by token. Expert e has those from bounds[e] to bounds[e + 1].
struct AssignSlots {
  IdsIn chosen;
  In weights;
  IdsOut bounds;
  IdsOut slots;  // Of each entry of `chosen`.
  int32_t* slot_tokens;
  float* slot_weights;
};

// y[s] = bf(weight . x[x_index[s]]) with the weight of slot s's expert. Without an index, x[s].
struct ExpertProduct {
  const Matrix* weights;  // By expert, in the back end's memory.
  IdsIn bounds;
  In x;
  Index x_index;
  Out y;
};

// a = Q8(bf(u x silu(min(a, limit)) x clamp(b, -limit, limit))). Without weights, u is 1.
struct Swiglu {
  float limit;
  const float* weights;
  In b;
  Out a;
};

// y = bf(the token's slots of `routed` in order, plus y).
struct SumExperts {
  In routed;
  IdsIn slots;
  Out y;
};

using Op = std::variant<Scatter, Pack, Unpack, Quantise, Norm, Turns, Rotate, Product, Embed, Mix,
                        Read, Write, AddEngram, Pool, Pick, Attend, Route, AssignSlots,
                        ExpertProduct, Swiglu, SumExperts>;

}  // namespace lockstep::op

#endif  // LOCKSTEP_KERNELS_OPS_H_
