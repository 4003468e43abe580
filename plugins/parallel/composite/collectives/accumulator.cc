#include "plugins/parallel/composite/collectives/accumulator.h"

#include <cstdint>
#include <utility>

namespace tp::parallel {
namespace {

const TpOp* Combiner(std::string_view reduction) {
  static const Op add("add");
  static const Op multiply("multiply");
  static const Op minimum("minimum");
  static const Op maximum("maximum");
  if (reduction == "prod") return multiply.get();
  if (reduction == "min") return minimum.get();
  if (reduction == "max") return maximum.get();
  return add.get();
}

Tensor Cast(const TpContext* context, const Tensor& x, DLDataType dtype) {
  static const Op astype("astype");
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
  // The first term is still held by its owner, and so is not overwritten.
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
  static const Op divide("divide");
  if (reduction_ == "mean") {
    total = divide({total, static_cast<int64_t>(count)}, {}, {}, context_);
  }
  return Cast(context_, total, dtype_);
}

}  // namespace tp::parallel
