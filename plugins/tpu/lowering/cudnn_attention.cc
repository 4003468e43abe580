#include "plugins/tpu/lowering/cudnn_attention.h"

#include <absl/strings/str_replace.h>
#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <string>
#include <vector>

#include "plugins/tpu/lowering/products.h"

namespace tp::tpu {
namespace {

constexpr std::string_view kForward = "__cudnn$fmhaSoftmax";
constexpr std::string_view kBackward = "__cudnn$fmhaSoftmaxBackward";

// The call takes (batch, tokens, heads, width), which undoes the transposition
// that a model has just made. Its results have the usual axes, but lie in
// memory in that order too.
constexpr std::array<int64_t, 4> kByToken = {0, 2, 1, 3};
constexpr std::array<int64_t, 4> kResultLayout = {3, 1, 2, 0};

// With one axis for the batch.
Type FourAxes(const Value& x) {
  const Ints last = Ints(x.shape).last(3);
  return {x.dtype,
          {x.size() / last[0] / last[1] / last[2], last[0], last[1], last[2]}};
}

Value ByToken(const Value& x) {
  return Transpose(Reshape(x, FourAxes(x).shape), kByToken);
}

// One of the kernel's matrix products. An operand is either scores, as (batch,
// heads, queries, keys), or is by token.
struct Gemm {
  const char* name;
  bool left_is_scores;
  int left_summed, right_summed;
};
constexpr Gemm kForwardGemms[] = {{"bmm1", false, 3, 3}, {"bmm2", true, 3, 1}};
constexpr Gemm kBackwardGemms[] = {{"bmm1_grad_gemm1", true, 2, 1},
                                   {"bmm1_grad_gemm2", true, 3, 1},
                                   {"bmm2_grad_gemm1", true, 2, 1},
                                   {"bmm2_grad_gemm2", false, 3, 3}};

// An xla.gpu.GpuBackendConfig in JSON, as a string of MLIR.
std::string Config(const CudnnAttention& a, std::span<const Gemm> gemms) {
  Shape scores = FourAxes(a.q).shape;
  scores[3] = FourAxes(a.k).shape[2];
  std::string json = fmt::format(
      "{{'cudnn_fmha_backend_config': {{'fmha_scale': {}, 'mask_type': '{}', "
      "'is_flash_attention': true, 'max_seg_per_batch': 1, "
      "'intermediate_tensor_shape': {{'element_type': '{}', 'dimensions': "
      "[{}], 'layout': {{'minor_to_major': [3, 2, 1, 0]}}, "
      "'is_dynamic_dimension': [false, false, false, false]}}",
      a.scale, a.causal ? "CAUSAL" : "NO_MASK",
      a.q.dtype.code == kDLBfloat ? "BF16" : "F16", List(scores));
  for (const Gemm& gemm : gemms) {
    json += fmt::format(
        ", '{}_dot_dimension_numbers': {{'lhs_contracting_dimensions': [{}], "
        "'rhs_contracting_dimensions': [{}], 'lhs_batch_dimensions': [0, {}], "
        "'rhs_batch_dimensions': [0, 2]}}",
        gemm.name, gemm.left_summed, gemm.right_summed,
        gemm.left_is_scores ? 1 : 2);
  }
  return '"' + absl::StrReplaceAll(json + "}}", {{"'", "\\\""}}) + '"';
}

// Operands are row-major, and so are results without four axes.
std::string Layouts(const auto& types, bool of_results) {
  std::vector<std::string> layouts;
  for (const Type& type : types) {
    Shape order = Axes(type.rank());
    std::ranges::reverse(order);
    layouts.push_back(fmt::format(
        "dense<[{}]> : tensor<{}xindex>",
        List(of_results && type.rank() == 4 ? Ints(kResultLayout) : order),
        type.rank()));
  }
  return fmt::format("[{}]", fmt::join(layouts, ", "));
}

Values Call(std::string_view kernel, const std::string& config,
            const Values& inputs, std::vector<Type> results) {
  results.push_back({kDtypeOf<uint8_t>, {0}});  // XLA sizes this workspace.
  return inputs[0].builder->Emit(
      "stablehlo.custom_call", inputs, results,
      fmt::format("call_target_name = \"{}\", backend_config = {}, api_version "
                  "= 2 : i32, operand_layouts = {}, result_layouts = {}",
                  kernel, config, Layouts(inputs, false),
                  Layouts(results, true)));
}

// The result, and the logarithm of each softmax's denominator. The gradient
// repeats this call, and XLA merges the two where their shapes are the same.
Values Forward(const CudnnAttention& a) {
  const Type result = FourAxes(a.q);
  const Type sums = {kFloat32, {result.shape.begin(), result.shape.end() - 1}};
  return Call(kForward, Config(a, kForwardGemms),
              {ByToken(a.q), ByToken(a.k), ByToken(a.v)}, {result, sums});
}

}  // namespace

bool CudnnAttention::Fits() const {
  constexpr int64_t kLeastTokens = 128;
  constexpr int64_t kMostWidth = 128;
  constexpr int64_t kMostBlocks = 65535;  // Along an axis of CUDA's grid.
  const int64_t rank = q.rank();
  if (!IsHalf(q.dtype) || rank < 3 || k.rank() != rank || v.shape != k.shape ||
      !std::equal(q.shape.begin(), q.shape.end() - 3, k.shape.begin())) {
    return false;
  }
  const Shape queries = FourAxes(q).shape;
  const Shape keys = FourAxes(k).shape;
  return queries[1] % keys[1] == 0 &&
         std::max(queries[0], queries[1]) <= kMostBlocks &&
         std::min(queries[2], keys[2]) >= kLeastTokens &&
         queries[3] <= kMostWidth && queries[3] % 8 == 0 && scale > 0 &&
         std::isnormal(static_cast<float>(scale));
}

Value CudnnAttention::Result() const { return Forward(*this)[0]; }

Values CudnnAttention::Cotangents(const Value& cotangent) const {
  const Values forward = Forward(*this);
  const Values found =
      Call(kBackward, Config(*this, kBackwardGemms),
           {ByToken(q), ByToken(k), ByToken(v), forward[1],
            ByToken(Reshape(cotangent, q.shape)), ByToken(forward[0])},
           {FourAxes(q), FourAxes(k), FourAxes(v)});
  return {found[0], found[1], found[2]};
}

bool CallsCudnn(const Module& module) {
  return module.code.find(kForward) != std::string::npos;
}

}  // namespace tp::tpu
