#include "kernels.h"

#include <algorithm>
#include <array>
#include <bit>
#include <span>
#include <string>
#include <utility>
#include <vector>

namespace opencl {
namespace {

// Gives the strides of `count` axes of tensor `t`, from `first` on, to the
// loop's axes that end at `end`. An axis of length 1 keeps the stride 0, which
// broadcasts it.
void MapAxes(Loop& loop, size_t t, int64_t first, int64_t count, int64_t end) {
  const TpTensor& tensor = *loop.tensors[t];
  for (int64_t i = 0; i < count; ++i) {
    if (tensor.shape[first + i] == 1) continue;
    loop.outer[end - count + i].strides[t] = tensor.strides[first + i];
  }
}

// A loop over the elements of `out`. MapAxes must then set the strides of
// `inputs`.
Loop LoopOver(const TpTensor& out, std::span<const TpTensor* const> inputs) {
  Loop loop;
  loop.tensors[0] = &out;
  std::ranges::copy(inputs, loop.tensors.begin() + 1);
  for (int32_t axis = 0; axis < out.rank; ++axis) {
    loop.outer.push_back({out.shape[axis], {out.strides[axis]}});
  }
  return loop;
}

Loop OverResult(Kernel& kernel, const TpCall& call) {
  kernel.queue.Allocate(*call.results[0]);
  return LoopOver(*call.results[0], {call.inputs, call.num_inputs});
}

void Broadcast(Kernel& kernel, Loop loop) {
  for (size_t t = 1; t < kTensors && loop.tensors[t] != nullptr; ++t) {
    MapAxes(loop, t, 0, loop.tensors[t]->rank, loop.tensors[0]->rank);
  }
  kernel.queue.Launch(kernel.program, std::move(loop));
}

void Map(Kernel& kernel, const TpContext*, const TpCall* call) {
  Broadcast(kernel, OverResult(kernel, *call));
}

void Assign(Kernel& kernel, const TpContext* context, const TpCall* call) {
  const Buffer* target = BufferOf(*call->inputs[0]);
  if (target == nullptr) return;
  // Work items run in any order, so a value that may overlap is copied first.
  tp::Tensor value(call->inputs[1]);
  const Buffer* source = BufferOf(*value.get());
  if (source != nullptr && source->memory.get() == target->memory.get()) {
    value = tp::Op("copy")({value}, {}, {}, context);
  }
  Broadcast(kernel, LoopOver(*call->inputs[0], std::array{value.get()}));
}

void Concat(Kernel& kernel, const TpContext*, const TpCall* call) {
  kernel.queue.Allocate(*call->results[0]);
  const int64_t axis = call->attrs[0].i;
  TpTensor part = *call->results[0];
  for (const TpTensor* input : std::span(call->inputs, call->num_inputs)) {
    part.shape = input->shape;
    Broadcast(kernel, LoopOver(part, std::array{input}));
    part.offset += part.shape[axis] * part.strides[axis] * part.dtype.bits / 8;
  }
}

void Take(Kernel& kernel, const TpContext* context, const TpCall* call) {
  const TpTensor& x = *call->inputs[0];
  const TpTensor& indices = *call->inputs[1];
  const int64_t axis = call->attrs[0].i;
  const int64_t length = x.shape[axis];
  // An OpenCL kernel cannot fail, so the host checks the indices.
  std::vector<int64_t> values(tp_num_elements(&indices));
  kernel.queue.Read(context, indices, values.data());
  for (const int64_t index : values) {
    if (index >= -length && index < length) continue;
    throw tp::Error(TP_OUT_OF_RANGE, "index " + std::to_string(index) +
                                         " is out of range for axis " +
                                         std::to_string(axis) + " of length " +
                                         std::to_string(length));
  }
  Loop loop = OverResult(kernel, *call);
  MapAxes(loop, 1, 0, axis, axis);
  MapAxes(loop, 2, 0, indices.rank, axis + indices.rank);
  MapAxes(loop, 1, axis + 1, x.rank - axis - 1, call->results[0]->rank);
  loop.inner = {{length, {0, x.strides[axis]}}};
  kernel.queue.Launch(kernel.program, std::move(loop));
}

void Reduce(Kernel& kernel, const TpContext*, const TpCall* call) {
  kernel.queue.Allocate(*call->results[0]);
  const TpTensor& x = *call->inputs[0];
  const tp::Ints reduced = tp::IntsOf(call->attrs[0]);
  Loop loop;
  loop.tensors = {call->results[0], &x};
  int64_t stride = 1;  // Of the result, which is dense.
  for (int32_t axis = x.rank - 1; axis >= 0; --axis) {
    const bool kept = std::ranges::count(reduced, axis) == 0;
    std::vector<Axis>& axes = kept ? loop.outer : loop.inner;
    axes.insert(axes.begin(),
                {x.shape[axis], {kept ? stride : 0, x.strides[axis]}});
    if (kept) stride *= x.shape[axis];
  }
  kernel.queue.Launch(kernel.program, std::move(loop));
}

void Matmul(Kernel& kernel, const TpContext*, const TpCall* call) {
  const TpTensor& x = *call->inputs[0];
  const TpTensor& y = *call->inputs[1];
  // A vector gives the result no axis of rows, or none of columns.
  const int32_t rows = x.rank > 1 ? 1 : 0;
  const int32_t columns = y.rank > 1 ? 1 : 0;
  const int32_t batch = call->results[0]->rank - rows - columns;
  const int32_t x_inner = x.rank - 1;
  const int32_t y_inner = y.rank - 1 - columns;
  Loop loop = OverResult(kernel, *call);
  MapAxes(loop, 1, 0, x_inner, batch + rows);
  MapAxes(loop, 2, 0, y_inner, batch);
  MapAxes(loop, 2, y_inner + 1, columns, batch + rows + columns);
  loop.inner = {
      {x.shape[x_inner], {0, x.strides[x_inner], y.strides[y_inner]}}};
  kernel.queue.Launch(kernel.program, std::move(loop));
}

// In the element types of a row: the C type of the operands or of the result,
// or an integer of the operands' size for an op that only moves bytes.
constexpr std::string_view kOperand = "operand";
constexpr std::string_view kResult = "result";
constexpr std::string_view kBits = "bits";

struct KernelDef {
  std::string_view op;
  std::string_view code;  // OpenCL C: ELEMENT, or FOLD(a, b) given an identity.
  TpKernel run = tp::Hook<Map>;
  std::array<std::string_view, kTensors> types = {"float", "float", "float",
                                                  "float"};
  std::string_view identity = {};
};

constexpr KernelDef Move(std::string_view op, TpKernel run) {
  return {op, "X", run, {kBits, kBits, kBits, kBits}};
}

constexpr KernelDef Comparison(std::string_view op, std::string_view code) {
  return {op, code, tp::Hook<Map>, {"uchar", "float", "float", "float"}};
}

constexpr KernelDef Fold(std::string_view op, std::string_view code,
                         std::string_view identity) {
  return {
      .op = op, .code = code, .run = tp::Hook<Reduce>, .identity = identity};
}

// The runtime builds mean, softmax, layer_norm, gelu, attention and many more
// out of these, and slices, reshapes and transposes by changing strides.
constexpr KernelDef kKernelDefs[] = {
    Move("copy", tp::Hook<Map>),
    Move("assign", tp::Hook<Assign>),
    Move("concat", tp::Hook<Concat>),
    {"take",
     "x[at.s1 + (Y < 0 ? Y + length : Y) * inner->strides[1]]",
     tp::Hook<Take>,
     {kBits, kBits, "long", kBits}},
    {"where", "X ? Y : Z", tp::Hook<Map>, {kBits, "uchar", kBits, kBits}},
    {"astype",
     "sizeof(T0) == 1 ? (T0)(X != 0) : (T0)X",
     tp::Hook<Map>,
     {kResult, kOperand, kOperand, kOperand}},
    {"abs", "fabs(X)"},
    {"negative", "-X"},
    {"sqrt", "sqrt(X)"},
    {"exp", "exp(X)"},
    {"log", "log(X)"},
    // PoCL's tanh stops an ulp short of 1, and gelu multiplies that by x.
    {"tanh", "fabs(X) > 10 ? copysign(1.0f, X) : tanh(X)"},
    {"erf", "erf(X)"},
    {"add", "X + Y"},
    {"subtract", "X - Y"},
    {"multiply", "X * Y"},
    {"divide", "X / Y"},
    {"maximum", "isnan(X) || X > Y ? X : Y"},
    {"minimum", "isnan(X) || X < Y ? X : Y"},
    Comparison("equal", "X == Y"),
    Comparison("less", "X < Y"),
    Fold("sum", "a + b", "0"),
    Fold("max", "isnan(a) || a > b ? a : b", "-INFINITY"),
    {"matmul", "Dot(x + at.s1, y + at.s2, *inner)", tp::Hook<Matmul>},
};

// Empty for a dtype that the kernels can only move.
std::string_view NumberType(DLDataType dtype) {
  if (dtype == tp::kDtypeOf<float>) return "float";
  if (dtype == tp::kDtypeOf<int64_t>) return "long";
  if (dtype == tp::kDtypeOf<int32_t>) return "int";
  if (dtype == tp::kDtypeOf<bool>) return "uchar";
  return {};
}

std::string_view BitsType(DLDataType dtype) {
  constexpr std::array kBySize = {"uchar", "ushort", "uint", "ulong", "ulong2"};
  return kBySize.at(std::countr_zero(dtype.bits / 8U));
}

// Empty if the row does not serve these dtypes.
std::string Macros(const KernelDef& row, DLDataType operands,
                   DLDataType result) {
  if (row.types[1] == "float" && operands != tp::kDtypeOf<float>) return {};
  std::string macros;
  for (size_t t = 0; t < kTensors; ++t) {
    const std::string_view type = row.types[t] == kBits ? BitsType(operands)
                                  : row.types[t] == kOperand
                                      ? NumberType(operands)
                                  : row.types[t] == kResult ? NumberType(result)
                                                            : row.types[t];
    if (type.empty()) return {};
    macros.append("#define T").append(std::to_string(t)).append(" ");
    macros.append(type).append("\n");
  }
  if (row.identity.empty()) {
    macros.append("#define ELEMENT (");
  } else {
    macros.append("#define IDENTITY ").append(row.identity);
    macros.append("\n#define FOLD(a, b) (");
  }
  return macros.append(row.code).append(")\n");
}

}  // namespace

TpKernel Kernels::Find(std::string_view op, DLDataType operands,
                       DLDataType result, void** state) {
  const KernelDef* row = std::ranges::find(kKernelDefs, op, &KernelDef::op);
  if (row == std::end(kKernelDefs)) return nullptr;
  if ((op == "divide" || op == "sqrt") && !RoundsCorrectly(queue_.device())) {
    return nullptr;
  }
  const std::string macros = Macros(*row, operands, result);
  if (macros.empty()) return nullptr;
  *state = &by_macros_.try_emplace(macros, Kernel{queue_, Program(macros)})
                .first->second;
  return row->run;
}

}  // namespace opencl
