// Fuzzes the functions with which a wrapper or a sharded device asks about a
// call, and the sharded device's own op.

#include <algorithm>
#include <span>
#include <vector>

#include "tests/fuzz/arguments.h"

namespace tp::fuzz {
namespace {

void AskForAxes(Choices& in, const AnyCall& any) {
  size_t count = 0;
  for (const Tensor& input : any.inputs) count += input ? input->rank : 0;
  // Only the right count is taken, and the results' ranks are not known here.
  for (const size_t last = count + in.Below(16); count <= last; ++count) {
    std::vector<TpAxis> axes(count);
    if (!Worked(api->op_axes(&any.call, axes.data(), count))) continue;
    for (const TpAxis& axis : axes) {
      Require(axis.label >= TP_AXIS_DECOMPOSE && axis.blocks >= 1,
              "an axis has a label and at least one block");
    }
  }
}

TpError* CheckParts(void* /*state*/, const TpProgram* parts) {
  for (const TpNode* node : std::span(parts->nodes, parts->num_nodes)) {
    for (const int32_t input : std::span(node->inputs, node->num_inputs)) {
      Require(input >= TP_NO_VALUE && input < node->result,
              "a node reads only the values before it");
    }
  }
  for (const int32_t result : std::span(parts->results, parts->num_results)) {
    Require(result >= 0 && static_cast<size_t>(result) < parts->num_values,
            "a result is a value of its program");
  }
  return nullptr;
}

// Anyone can find this op, so its table may be anything.
void RunLocal(Choices& in, Arguments& any) {
  static constexpr const char* kOps[] = {"slice",        "update", "reshape",
                                         "broadcast_to", "assign", "sum"};
  TpDevice* device = any.AnyDevice();
  const Tensor x = any.NewTensor(device, kDtypeOf<float>, any.Shape());
  const Tensor marker =
      any.NewTensor(device, kDtypeOf<bool>, any.Keep({0, in.Int()}));
  if (!x || !marker) return;
  const Tensors inputs = {x, marker, in.OneIn(2) ? x : Tensor()};
  std::vector<int64_t> table(in.Below(13) * x->rank);
  for (int64_t& entry : table) entry = in.Int();
  const TpAttr attrs[] = {Attr(in.From(kOps)),
                          Attr(in.OneIn(8) ? in.Int() : x->rank), Attr(table)};
  Tensor result;
  const TpCall call = {.struct_size = sizeof call,
                       .op = api->op_find("sharded.local"),
                       .inputs = Lend(inputs).data,
                       .num_inputs = inputs.size(),
                       .attrs = attrs,
                       .num_attrs = std::size(attrs),
                       .results = result.out(),
                       .num_results = 1};
  const uint64_t stamp = api->stamp(x.get());
  // A row that states the wrong shape is blamed on the op.
  api->error_free(api->run(current_context, &call));
  Require(api->stamp(x.get()) == stamp, "a pure op writes to no input");
}

}  // namespace

void Fuzz(Choices& in) {
  const TpContext context = {.struct_size = sizeof context, .threads = 1};
  const ContextScope scope(&context);
  Arguments any(in);
  if (in.OneIn(8)) return RunLocal(in, any);
  TpDevice* device = any.AnyDevice();
  AnyCall asked = any.Call(*any.AnyOp(), device, {});
  if (!in.OneIn(8)) asked.call.device = device;

  AskForAxes(in, asked);
  Worked(api->op_decompose(&context, &asked.call, CheckParts, nullptr));
  bool answer = false;
  const DLDataType operands = any.Dtype();
  Worked(api->device_has_kernel(device, asked.call.op, operands, any.Dtype(),
                                &answer));
  Worked(api->device_supports(device, &asked.call, &answer));
  if (Worked(api->run_kernel(&context, &asked.call, &answer))) {
    const auto is_right = [&](const Tensor& x) { return bool{x} == answer; };
    Require(std::ranges::all_of(asked.results, is_right),
            "a kernel gives results if it is done, and otherwise none");
  }
}

}  // namespace tp::fuzz
