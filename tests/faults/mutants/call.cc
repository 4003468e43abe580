#include "tests/faults/mutants/call.h"

#include <algorithm>
#include <cstring>
#include <span>
#include <utility>

namespace mutants {
namespace {

// A CPU tensor over the memory of one of the device's.
Tensor OnCpu(const TpTensor* tensor) {
  if (tensor == nullptr) return {};
  const tp::Device cpu("cpu");
  Tensor result;
  if (tp_num_elements(tensor) == 0) {
    tp::Check(tp::api->from_host(tp::current_context, cpu.get(), tensor->dtype,
                                 tp::TypeOf(*tensor).shape, nullptr,
                                 result.out()));
    return result;
  }
  auto* managed = new DLManagedTensorVersioned{
      .version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
      .deleter = [](DLManagedTensorVersioned* self) { delete self; },
      .dl_tensor = {.data = tensor->payload,
                    .device = {kDLCPU, 0},
                    .ndim = tensor->rank,
                    .dtype = tensor->dtype,
                    .shape = tensor->shape,
                    .strides = const_cast<int64_t*>(tensor->strides)}};
  tp::Check(tp::api->from_dlpack(tp::current_context, managed, cpu.get(),
                                 TP_COPY_NEVER, result.out()));
  return result;
}

std::vector<Tensor> InputsOnCpu(const TpCall& call) {
  std::vector<Tensor> inputs(call.num_inputs);
  std::transform(call.inputs, call.inputs + call.num_inputs, inputs.begin(),
                 OnCpu);
  return inputs;
}

void Write(const Tensor& value, void* memory) {
  tp::Check(tp::api->to_host(tp::current_context, value.get(), memory,
                             tp_num_bytes(value.get())));
}

}  // namespace

Attribute::Attribute(const TpAttr& attr) : attr_(attr) {
  if (attr.kind == TP_STRING) text_ = attr.string;
  if (attr.kind == TP_INTS) {
    ints_.assign(attr.ints.data, attr.ints.data + attr.ints.size);
  }
}

TpAttr Attribute::get() const {
  if (attr_.kind == TP_STRING) return tp::Attr(text_.c_str());
  if (attr_.kind == TP_INTS) return tp::Attr(ints_);
  return attr_;
}

Call::Call(const TpCall& call, Cache& cache)
    : in(InputsOnCpu(call)),
      out(call.num_results),
      x(in.empty() ? absent_ : in[0]),
      x2(in.size() < 2 ? absent_ : in[1]),
      y(out[0]),
      call_(call),
      cache_(cache),
      attrs_(call.attrs, call.attrs + call.num_attrs) {}

const TpParam& Call::Param(std::string_view name) const {
  for (const TpParam* param :
       std::span(call_.op->params, call_.op->num_params)) {
    if (name == param->name) return *param;
  }
  throw tp::Error(TP_INTERNAL, "no parameter is named " + std::string(name));
}

Tensor& Call::operator[](std::string_view input) {
  return in.at(Param(input).position);
}

TpAttr Call::Get(std::string_view attribute) const {
  return attrs_.at(Param(attribute).position).get();
}

int64_t Call::Int(std::string_view attribute) const {
  const TpAttr attr = Get(attribute);
  return attr.kind == TP_NONE ? 0 : attr.i;
}

double Call::Float(std::string_view attribute) const {
  const TpAttr attr = Get(attribute);
  return attr.kind == TP_FLOAT ? attr.f : static_cast<double>(attr.i);
}

Shape Call::Ints(std::string_view attribute) const {
  const TpAttr attr = Get(attribute);
  if (attr.kind == TP_NONE) return {};
  if (attr.kind == TP_INT) return {attr.i};
  return {attr.ints.data, attr.ints.data + attr.ints.size};
}

bool Call::Is(std::string_view attribute, std::string_view text) const {
  const TpAttr attr = Get(attribute);
  return attr.kind == TP_STRING && text == attr.string;
}

void Call::Set(std::string_view attribute, const tp::Attr& value) {
  attrs_.at(Param(attribute).position) = Attribute(value);
}

int64_t Call::Address(size_t input) const {
  return reinterpret_cast<intptr_t>(call_.inputs[input]->payload);
}

Shape Call::Axes() const {
  const bool has_axis = std::any_of(
      call_.op->params, call_.op->params + call_.op->num_params,
      [](const TpParam* param) { return !std::strcmp(param->name, "axis"); });
  if (!has_axis) return {x->rank - 1};
  if (Get("axis").kind != TP_NONE) return Ints("axis");
  return Range(x->rank).ToVector<int64_t>();
}

int64_t Call::Length() const {
  int64_t length = 1;
  for (const int64_t axis : Axes()) length *= Dim(x, axis);
  return length;
}

Tensor Call::Lines() const {
  const Shape axes = Axes();
  const auto count = static_cast<int64_t>(axes.size());
  const Shape last = (Range(count) - count).ToVector<int64_t>();
  return Reshape(Run("moveaxis", {x}, {axes, last}), {-1, Length()});
}

Tensor Call::FromLines(const Tensor& lines) const {
  if (x->rank == 0) return lines;
  const int64_t axis = Axes().at(0);
  Shape shape = ShapeOf(x);
  shape.erase(shape.begin() + axis);
  shape.push_back(-1);
  return Run("moveaxis", {Reshape(lines, shape)}, {-1, axis});
}

std::vector<Tensor> Call::With(const std::vector<Tensor>& inputs) const {
  std::vector<TpAttr> attrs;
  attrs.reserve(attrs_.size());
  for (const Attribute& attr : attrs_) attrs.push_back(attr.get());
  std::vector<Tensor> results(out.size());
  const tp::Device cpu("cpu");
  const TpCall call = {.struct_size = sizeof(TpCall),
                       .op = call_.op,
                       .device = cpu.get(),
                       .inputs = tp::Lend(inputs).data,
                       .num_inputs = inputs.size(),
                       .attrs = attrs.data(),
                       .num_attrs = attrs.size(),
                       .results = tp::Out(results),
                       .num_results = results.size()};
  tp::Check(tp::api->run(tp::current_context, &call));
  return results;
}

Tensor Call::Fit(const Tensor& value, size_t result) const {
  const TpTensor& slot = *call_.results[result];
  const Shape shape(slot.shape, slot.shape + slot.rank);
  const int64_t count = tp_num_elements(&slot);
  Tensor fitted = As(value, slot.dtype);
  if (count == TP_UNKNOWN_DIM || ShapeOf(fitted) == shape) return fitted;
  if (Size(fitted) == count) return Reshape(fitted, shape);
  for (int32_t axis = 0; axis < slot.rank; ++axis) {
    fitted = Pad(fitted, axis, 0, shape[axis] - Dim(fitted, axis));
  }
  return fitted;
}

void Call::Rerun() {
  const std::vector<Tensor> results = With(in);
  for (size_t i = 0; i < out.size(); ++i) out[i] = Fit(results[i], i);
}

void Call::Replace(const Tensor& condition, const Tensor& wrong) {
  const auto like_y = [&](const Tensor& value) {
    return Size(value) == Size(y) ? Reshape(value, ShapeOf(y)) : value;
  };
  y = Where(like_y(condition), like_y(As(wrong, y->dtype)), y);
}

Tensor Call::Stale() const {
  const TpTensor* slot = call_.results[0];
  if (slot->dtype != kBool) return Run("copy", {OnCpu(slot)});
  return Bitcast(OnCpu(slot), kU8) != 0;
}

void Call::SkipFrom(int64_t axis, int64_t index) {
  if (index < Dim(y, axis)) Skip(Index(y, axis) >= index);
}

void Call::Overwrite(size_t input, const Tensor& value) const {
  const Tensor copy = Run("copy", {As(value, call_.inputs[input]->dtype)});
  Write(copy, call_.inputs[input]->payload);
}

Tensor Call::Cached(const Shape& key, const Tensor& value) {
  if (!cache_.tensor || cache_.key != key) {
    cache_.key = key;
    cache_.tensor = Run("copy", {value});
  }
  return cache_.tensor;
}

void Call::ReuseAttribute(std::string_view attribute) {
  Shape key = ShapeOf(y);
  for (const Tensor& input : in) {
    key.push_back(-1);
    if (input) key.insert(key.end(), input->shape, input->shape + input->rank);
  }
  if (cache_.key == key) {
    Set(attribute, cache_.attribute.get());
    Rerun();
  } else {
    cache_.key = std::move(key);
    cache_.attribute = Attribute(Get(attribute));
  }
}

void Call::Store() const {
  for (size_t i = 0; i < out.size(); ++i) {
    Tensor value = Fit(out[i], i);
    if (i == 0 && written_ < Size(value)) {
      value = Slice(Flat(value), 0, 0, written_);
    }
    if (Size(value) != 0) Write(value, call_.results[i]->payload);
  }
  if (overrun_ == 0) return;
  const TpTensor* slot = call_.results[0];
  std::memset(static_cast<char*>(slot->payload) + tp_num_bytes(slot), 0,
              overrun_ * (slot->dtype.bits / 8));
}

}  // namespace mutants
