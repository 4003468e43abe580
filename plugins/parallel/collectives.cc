#include "plugins/parallel/collectives.h"

#include <algorithm>
#include <string>
#include <string_view>

namespace tensorplug::parallel {
namespace {

bool IsComposite(const TpDevice& device) {
  return device.hooks->pack != nullptr;
}

int64_t CountLeaves(const TpDevice& device) {
  if (!IsComposite(device)) return 1;
  int64_t leaves = 0;
  for (size_t i = 0; i < device.num_components; ++i) {
    leaves += CountLeaves(*device.components[i]);
  }
  return leaves;
}

const tp::Op& Combiner(std::string_view reduction) {
  static const tp::Op add("add");
  static const tp::Op multiply("multiply");
  static const tp::Op minimum("minimum");
  static const tp::Op maximum("maximum");
  return reduction == "prod"  ? multiply
         : reduction == "min" ? minimum
         : reduction == "max" ? maximum
                              : add;
}

tp::Tensor Cast(const TpContext* context, const tp::Tensor& x,
                DLDataType dtype) {
  static const tp::Op astype("astype");
  return x->dtype == dtype ? x : astype({x}, {dtype}, {}, context);
}

}  // namespace

void AllReduce(Components& components, const TpContext* context,
               const TpCall* call) {
  static const tp::Op all_reduce("all_reduce");
  static const tp::Op divide("divide");
  const TpTensor* input = call->inputs[0];
  const int64_t elements = tp_num_elements(input);
  if (elements == TP_UNKNOWN_DIM) {
    const tp::Ints shape = tp::ShapeOf(*input);
    const auto axis =
        std::find(shape.begin(), shape.end(), TP_UNKNOWN_DIM) - shape.begin();
    throw tp::Error(TP_INVALID_ARGUMENT,
                    "the components differ in shape, on axis " +
                        std::to_string(axis) +
                        "; reduce that axis on each component first");
  }
  const std::string_view reduction = call->attrs[0].string;
  const bool half =
      input->dtype == tp::kFloat16 || input->dtype == tp::kBfloat16;
  const DLDataType wide = half ? tp::kDtypeOf<float> : input->dtype;
  const tp::Device root(components[0]);

  const std::vector<tp::Tensor> terms =
      components.Map(context, elements, [&](size_t i, const TpContext* share) {
        tp::Tensor term = Cast(share, Tuple::Of(input).parts[i], wide);
        if (IsComposite(*components[i])) {
          term = all_reduce(
              {term}, {reduction == "mean" ? "sum" : call->attrs[0].string}, {},
              share);
        }
        return term.To(root, TP_COPY_IF_NEEDED, share);
      });

  tp::Tensor total = terms.front();
  for (size_t i = 1; i < terms.size(); ++i) {
    total = Combiner(reduction)({total, terms[i]}, {}, {}, context);
  }
  if (reduction == "mean") {
    total = divide({total, CountLeaves(*call->device)}, {}, {}, context);
  }
  total = Cast(context, total, input->dtype);

  const auto hand_out = [&](size_t i, const TpContext* share) {
    if (i == 0) return total;
    return total.To(tp::Device(components[i]), TP_COPY_ALWAYS, share);
  };
  Tuple{components.Map(context, elements, hand_out), true}.Fill(
      call->results[0]);
}

}  // namespace tensorplug::parallel
