// C++ handles over the C ABI, for programs and plugins alike.
// Include runtime.hpp or plugin.hpp rather than this file.
//
// Failures are thrown as tp::Error. Whatever has no wrapper here is one step
// away: tp::Check(tp::api->wait(...)).

#ifndef TENSORPLUG_HANDLES_HPP_
#define TENSORPLUG_HANDLES_HPP_

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <utility>
#include <vector>

#include "tensorplug/runtime.h"

// A template, so that it gives way to another library's.
template <typename = void>
constexpr bool operator==(DLDataType a, DLDataType b) {
  return a.code == b.code && a.bits == b.bits && a.lanes == b.lanes;
}

namespace tp {

// This module's table, set by runtime.hpp in a program and by tp::Entry in a
// plugin.
[[gnu::visibility("hidden")]] inline const TpRuntime* api = nullptr;

// The context of this thread's calls that name none, such as operators.
[[gnu::visibility(
    "hidden")]] inline constinit thread_local const TpContext* current_context =
    nullptr;

// Sets current_context for as long as it lives.
class ContextScope {
 public:
  explicit ContextScope(const TpContext* context)
      : outer_(std::exchange(current_context, context)) {}
  ~ContextScope() { current_context = outer_; }
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

 private:
  const TpContext* outer_;
};

class Error : public std::runtime_error {
 public:
  Error(TpCode code, const std::string& message)
      : std::runtime_error(message), code_(code) {}
  TpCode code() const { return code_; }

 private:
  TpCode code_;
};

// Frees `error` and throws it, unless it is null.
inline void Check(TpError* error) {
  if (error == nullptr) [[likely]] {
    return;
  }
  const std::unique_ptr<TpError, void (*)(TpError*)> owner(error,
                                                           api->error_free);
  throw Error(error->code, error->message);
}

inline constexpr DLDataType kFloat16 = {kDLFloat, 16, 1};
inline constexpr DLDataType kBfloat16 = {kDLBfloat, 16, 1};

template <typename T>
  requires std::is_arithmetic_v<T>
inline constexpr DLDataType kDtypeOf = {std::is_same_v<T, bool>       ? kDLBool
                                        : std::is_floating_point_v<T> ? kDLFloat
                                        : std::is_signed_v<T>         ? kDLInt
                                                                      : kDLUInt,
                                        sizeof(T) * 8, 1};

using Ints = std::span<const int64_t>;

inline Ints ShapeOf(const TpTensor& tensor) {
  return {tensor.shape, static_cast<size_t>(tensor.rank)};
}
inline Ints ShapeOf(const TpValue& value) {
  return {value.shape.data, value.shape.size};
}
inline TpType TypeOf(const TpTensor& tensor) {
  return {tensor.device,
          tensor.dtype,
          tensor.varies,
          {tensor.shape, static_cast<size_t>(tensor.rank)}};
}
inline Ints IntsOf(const TpAttr& attr) {
  return {attr.ints.data, attr.ints.size};
}

// A sink that appends to `text`. Text is dropped if memory runs out.
inline TpSink SinkTo(std::string& text) {
  return {[](void* state, const char* piece) {
            try {
              static_cast<std::string*>(state)->append(piece);
            } catch (const std::bad_alloc&) {
              return;
            }
          },
          &text};
}

// An attribute. Lists and strings are borrowed.
struct Attr : TpAttr {
  Attr() : TpAttr{} {}
  Attr(const TpAttr& attr) : TpAttr(attr) {}
  Attr(bool value) : TpAttr{TP_BOOL, {.i = value}} {}
  Attr(std::integral auto value)
      : TpAttr{TP_INT, {.i = static_cast<int64_t>(value)}} {}
  Attr(double value) : TpAttr{TP_FLOAT, {.f = value}} {}
  Attr(Ints value) : TpAttr{TP_INTS, {.ints = {value.data(), value.size()}}} {}
  Attr(const std::vector<int64_t>& value) : Attr(Ints(value)) {}
  Attr(DLDataType value) : TpAttr{TP_DTYPE, {.dtype = value}} {}
  Attr(const char* value) : TpAttr{TP_STRING, {.string = value}} {}
};

// An open device. An empty handle stands for the default device.
class Device {
 public:
  Device() = default;
  explicit Device(const std::string& spec) {
    Check(api->device_open(spec.c_str(), &device_));
  }
  explicit Device(TpDevice* borrowed) : device_(borrowed) {
    if (device_ != nullptr) api->device_retain(device_);
  }
  Device(const Device& other) : Device(other.device_) {}
  Device(Device&& other) noexcept
      : device_(std::exchange(other.device_, nullptr)) {}
  Device& operator=(Device other) noexcept {
    std::swap(device_, other.device_);
    return *this;
  }
  ~Device() {
    if (device_ != nullptr) api->device_release(device_);
  }

  TpDevice* get() const { return device_; }
  const TpDevice* operator->() const { return device_; }
  // For C functions that store a result; the handle must be empty.
  TpDevice** out() { return &device_; }
  bool operator==(const Device&) const = default;

 private:
  TpDevice* device_ = nullptr;
};

// A reference to a tensor. An empty handle stands for an absent input.
class Tensor {
 public:
  Tensor() = default;
  explicit Tensor(const TpTensor* borrowed)
      : tensor_(borrowed != nullptr ? api->retain(borrowed) : nullptr) {}
  // A host scalar.
  template <typename T>
    requires std::is_arithmetic_v<T>
  Tensor(T value) {
    using Integer = std::conditional_t<std::is_signed_v<T>, int64_t, uint64_t>;
    using Number = std::conditional_t<std::is_integral_v<T>, Integer, double>;
    using Wide = std::conditional_t<std::is_same_v<T, bool>, bool, Number>;
    const Wide wide{value};
    Check(api->scalar(kDtypeOf<Wide>, &wide, &tensor_));
  }
  Tensor(const Tensor& other) : Tensor(other.tensor_) {}
  Tensor(Tensor&& other) noexcept : tensor_(other.release()) {}
  Tensor& operator=(Tensor other) noexcept {
    std::swap(tensor_, other.tensor_);
    return *this;
  }
  ~Tensor() {
    if (tensor_ != nullptr) api->release(tensor_);
  }

  template <typename T>
  static Tensor FromVector(const std::vector<T>& values,
                           const std::vector<int64_t>& shape,
                           const Device& device = {},
                           const TpContext* context = current_context) {
    size_t count = 1;
    for (const int64_t dim : shape) count *= static_cast<size_t>(dim);
    if (count != values.size()) {
      throw Error(TP_INVALID_ARGUMENT,
                  "FromVector: " + std::to_string(values.size()) +
                      " values do not fill the shape");
    }
    Tensor result;
    Check(api->from_host(context, device.get(), kDtypeOf<T>,
                         {shape.data(), shape.size()}, values.data(),
                         result.out()));
    return result;
  }

  template <typename T>
  std::vector<T> ToVector(const TpContext* context = current_context) const {
    if (tensor_->dtype != kDtypeOf<T>) {
      throw Error(TP_UNIMPLEMENTED, std::string("ToVector: the tensor holds ") +
                                        api->dtype_name(tensor_->dtype));
    }
    const int64_t count = tp_num_elements(tensor_);
    std::vector<T> values(count < 0 ? 0 : static_cast<size_t>(count));
    Check(api->to_host(context, tensor_, values.data(),
                       values.size() * sizeof(T)));
    return values;
  }

  Tensor To(const Device& device, TpCopy copy = TP_COPY_IF_NEEDED,
            const TpContext* context = current_context) const {
    Tensor result;
    Check(api->transfer(context, tensor_, device.get(), copy, result.out()));
    return result;
  }

  // A tensor with this value whose views share its elements, and which `assign`
  // changes in place, on any device. Use it in place of this one.
  Tensor Mutable(const TpContext* context = current_context) const {
    Tensor result;
    Check(api->make_mutable(context, tensor_, result.out()));
    return result;
  }

  std::string ToString(TpPrint what = TP_PRINT_ALL,
                       const TpContext* context = current_context) const {
    std::string text;
    Check(api->print(context, tensor_, what, SinkTo(text)));
    return text;
  }

  Ints shape() const { return ShapeOf(*tensor_); }
  const TpTensor* get() const { return tensor_; }
  const TpTensor* operator->() const { return tensor_; }
  explicit operator bool() const { return tensor_ != nullptr; }
  // For C functions that store a result; the handle must be empty.
  TpTensor** out() { return &tensor_; }
  // Hands the reference to the caller.
  TpTensor* release() { return std::exchange(tensor_, nullptr); }

 private:
  TpTensor* tensor_ = nullptr;
};

// Lends a list of handles to a C function, or has it fill them. A Tensor is
// laid out as its one pointer.
inline TpTensors Lend(std::span<const Tensor> tensors) {
  static_assert(sizeof(Tensor) == sizeof(void*));
  return {reinterpret_cast<const TpTensor* const*>(tensors.data()),
          tensors.size()};
}
inline TpTensor** Out(std::span<Tensor> empty) {
  return empty.empty() ? nullptr : empty.front().out();
}

// An op. Keep one to avoid looking its name up again.
class Op {
 public:
  explicit Op(const std::string& name) : op_(api->op_find(name.c_str())) {
    if (op_ == nullptr) throw Error(TP_NOT_FOUND, "no op is named " + name);
  }

  // For an op with one result.
  Tensor operator()(const std::vector<Tensor>& inputs,
                    std::initializer_list<Attr> attrs = {},
                    const Device& device = {},
                    const TpContext* context = current_context) const {
    Tensor result;
    Run({&result, 1}, inputs, attrs, device, context);
    return result;
  }

  void Run(std::span<Tensor> results, const std::vector<Tensor>& inputs,
           std::initializer_list<Attr> attrs = {}, const Device& device = {},
           const TpContext* context = current_context) const {
    const std::vector<TpAttr> plain(attrs.begin(), attrs.end());
    const TpCall call = {.struct_size = sizeof(TpCall),
                         .op = op_,
                         .device = device.get(),
                         .inputs = Lend(inputs).data,
                         .num_inputs = inputs.size(),
                         .attrs = plain.data(),
                         .num_attrs = plain.size(),
                         .results = Out(results),
                         .num_results = results.size(),
                         .donated = 0};
    Check(api->run(context, &call));
  }

  const TpOp* get() const { return op_; }

 private:
  const TpOp* op_;
};

}  // namespace tp

#endif  // TENSORPLUG_HANDLES_HPP_
