// A call of a kernel, as a mutant sees it: its inputs and its right results as
// CPU tensors, and its attributes by name. The mutant changes the results, or
// changes the rest and calls Rerun.

#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "tensorplug/handles.hpp"
#include "tests/faults/mutants/tensors.h"

namespace mutants {

// An attribute that owns its list or its text.
class Attribute {
 public:
  explicit Attribute(const TpAttr& attr = {});
  TpAttr get() const;

 private:
  TpAttr attr_;
  Shape ints_;
  std::string text_;
};

// What a device remembers of its last call.
struct Cache {
  Shape key;
  Tensor tensor;
  Attribute attribute;
};

class Call {
 public:
  Call(const TpCall& call, Cache& cache);
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  std::vector<Tensor> in, out;
  Tensor& x;   // The first input.
  Tensor& x2;  // The second.
  Tensor& y;   // The first result. It is cast and reshaped to fit its slot.

  // ----- The call.

  Tensor& operator[](std::string_view input);  // Empty if it is absent.
  TpAttr Get(std::string_view attribute) const;
  int64_t Int(std::string_view attribute) const;  // 0 for None.
  double Float(std::string_view attribute) const;
  Shape Ints(std::string_view attribute) const;
  bool Is(std::string_view attribute, std::string_view text) const;
  void Set(std::string_view attribute, const tp::Attr& value);

  int32_t ordinal() const { return call_.results[0]->device->ordinal; }
  bool IsDonated(size_t input) const { return call_.donated >> input & 1; }
  bool HasOneTensorTwice() const { return Address(0) == Address(1); }
  int64_t Address(size_t input) const;

  // ----- Ops that work along `axis`, which may be several, or else the last.

  int64_t Length() const;  // The elements along it.
  Tensor Lines() const;    // x as a matrix, with a row for each such line.
  // Undoes Lines, for a result that has the axis too.
  Tensor FromLines(const Tensor& lines) const;

  // ----- Results.

  // Runs the op on the CPU with these inputs, and the attributes as they are.
  std::vector<Tensor> With(const std::vector<Tensor>& inputs) const;
  // Computes `out` anew. A result of another size is cropped or padded to fit.
  void Rerun();
  void Replace(const Tensor& condition, const Tensor& wrong);

  // ----- The device's memory.

  // What the memory of the first result held before the call.
  Tensor Stale() const;
  // These leave a part of that memory as it was.
  void Skip(const Tensor& condition) { Replace(condition, Stale()); }
  void SkipFrom(int64_t axis, int64_t index);
  void StopAfter(int64_t elements) { written_ = elements; }
  // Writes zeros after the first result.
  void Overrun(int64_t elements) { overrun_ = elements; }
  void Overwrite(size_t input, const Tensor& value) const;

  // ----- Caches that are keyed by too little.

  // Gives the value of the last call instead, if that had the same key.
  Tensor Cached(const Shape& key, const Tensor& value);
  // Reruns with the last call's attribute, if the shapes were the same.
  void ReuseAttribute(std::string_view attribute);

  // Copies `out` to the slots, which have their memory.
  void Store() const;

 private:
  const TpParam& Param(std::string_view name) const;
  Shape Axes() const;
  Tensor Fit(const Tensor& value, size_t result) const;

  const TpCall& call_;
  Cache& cache_;
  std::vector<Attribute> attrs_;
  Tensor absent_;
  int64_t written_ = INT64_MAX;
  int64_t overrun_ = 0;
};

}  // namespace mutants
