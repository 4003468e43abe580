#include "plugins/parallel/composite/collectives/accumulator.h"

#include <cstdint>
#include <utility>

#include "plugins/parallel/composite/collectives/ops.h"

namespace tp::parallel {
namespace {

const TpOp* Combiner(std::string_view reduction) {
  const Ops& ops = Ops::Get();
  if (reduction == "prod") return ops.multiply.get();
  if (reduction == "min") return ops.minimum.get();
  if (reduction == "max") return ops.maximum.get();
  return ops.add.get();
}

Tensor Cast(const TpContext* context, const Tensor& x, DLDataType dtype) {
  const Op& astype = Ops::Get().astype;
  return x->dtype == dtype ? x : astype({x}, {dtype}, {}, context);
}

}  // namespace

void Accumulator::Add(const Tensor& term) {
  dtype_ = term->dtype;
  if (!total) {
    const bool half = dtype_ == kFloat16 || dtype_ == kBfloat16;
    total = Cast(context_, term, half ? kDtypeOf<float> : dtype_);
    return;
  }
  // `total` is donated. While it is just the first term, its owner still holds
  // it, so it is not overwritten.
  const TpTensor* inputs[] = {total.get(), term.get()};
  Tensor next;
  const TpCall call = {.struct_size = sizeof call,
                       .op = Combiner(reduction_),
                       .inputs = inputs,
                       .num_inputs = 2,
                       .results = next.out(),
                       .num_results = 1,
                       .donated = 1};
  Check(api->run(context_, &call));
  total = std::move(next);
}

Tensor Accumulator::Finish(size_t count) {
  const Op& divide = Ops::Get().divide;
  if (reduction_ == "mean") {
    total = divide({total, static_cast<int64_t>(count)}, {}, {}, context_);
  }
  return Cast(context_, total, dtype_);
}

}  // namespace tp::parallel
