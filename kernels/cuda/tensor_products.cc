#include "kernels/cuda/tensor_products.h"

#include <algorithm>
#include <vector>

namespace lockstep::cuda {
namespace {

// y = x . the weight's rows from `first` on. They are unpacked a slab at a time.
void MultiplyThroughGemm(const Matrix& weight, int64_t first, const op::In& x, op::Index x_index,
                         const op::Out& y, Device& device, Scratch& scratch) {
  if (y.count == 0) return;
  scratch.Clear();
  const Rows<uint16_t> inputs = scratch.Take<uint16_t>(y.count, weight.cols);
  const Rows<uint16_t> slab = scratch.Take<uint16_t>(
      std::min(y.width, Scratch::kBudgetBytes / (2 * weight.cols)), weight.cols);
  device.Run(ForElements(InputsToBf16{x, x_index, inputs}, inputs.count * inputs.width));
  for (int64_t done = 0; done < y.width; done += slab.count) {
    const Rows<uint16_t> weights = slab.First(std::min(slab.count, y.width - done));
    device.Run(
        ForElements(WeightsToBf16{weight, first + done, weights}, weights.count * weights.width));
    device.Run(Gemm{weights, inputs, y.Columns(done, weights.count)});
  }
}

void RoundAll(const op::Out& y, Device& device) {
  if (y.count > 0) device.Run(ForElements(RoundOutputs{y}, y.count * y.width));
}

}  // namespace

bool SuitsTensorCores(const op::Op& operation) {
  if (const auto* o = std::get_if<op::Product>(&operation))
    return o->weight.format != Format::kF32 && o->y.count > kMostFewRows;
  const auto* o = std::get_if<op::ExpertProduct>(&operation);
  return o != nullptr && o->y.count > kMostFewRows * (o->bounds.count - 1);
}

void RunOnTensorCores(const op::Op& operation, Device& device, Scratch& scratch) {
  if (const auto* o = std::get_if<op::Product>(&operation)) {
    const int64_t each = o->y.width / o->groups;
    for (int64_t g = 0; g < o->groups; ++g) {
      MultiplyThroughGemm(o->weight, g * each, o->x.Columns(g * o->weight.cols, o->weight.cols),
                          nullptr, o->y.Columns(g * each, each), device, scratch);
    }
    if (o->round) RoundAll(o->y, device);
    return;
  }
  const auto* o = &std::get<op::ExpertProduct>(operation);
  std::vector<int32_t> bounds(o->bounds.count);
  std::vector<Matrix> weights(bounds.size() - 1);
  device.Download(o->bounds.data, WritableBytesOf(bounds));
  device.Download(o->weights, WritableBytesOf(weights));
  for (size_t e = 0; e < weights.size(); ++e) {
    const bool indexed = o->x_index != nullptr;
    MultiplyThroughGemm(weights[e], 0, indexed ? o->x : o->x.From(bounds[e]),
                        indexed ? o->x_index + bounds[e] : nullptr,
                        o->y.First(bounds[e + 1]).From(bounds[e]), device, scratch);
  }
  RoundAll(o->y.First(bounds.back()).From(bounds.front()), device);
}

}  // namespace lockstep::cuda
