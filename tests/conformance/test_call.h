// A call on which a device is checked, and how its inputs are made.

#ifndef TENSORPLUG_TESTS_CONFORMANCE_TEST_CALL_H_
#define TENSORPLUG_TESTS_CONFORMANCE_TEST_CALL_H_

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "support/accuracy.h"
#include "tests/conformance/fill.h"
#include "tests/conformance/layout.h"

namespace tp::conformance {

// An attribute that owns its list or its string.
class OwnedAttr {
 public:
  OwnedAttr(const Attr& attr = {});
  TpAttr get() const;

 private:
  TpAttr attr_;
  Shape ints_;
  std::string string_;
};

// The values of a call's inputs, on the host. Absent ones are empty.
using Inputs = std::vector<std::optional<Array>>;

// One call of an op: shapes and attributes, and a choice of values, layouts and
// donation. It holds no data. Make generates the inputs, the same ones every
// time, so a failing call can be repeated with smaller shapes to find the least
// that still fails.
struct TestCall {
  // With no inputs yet. An op without operands is asked for `dtype`.
  TestCall(const TpOp& op, DLDataType dtype);

  // False if the op has no such attribute.
  bool Set(std::string_view name, const Attr& value);
  // TP_NONE if it is not given.
  TpAttr Get(std::string_view name) const;
  // They point into this call.
  std::vector<TpAttr> Attrs() const;
  const TpParam& InputParam(size_t input) const;

  // The most elements in an input or in a shape attribute, without `copies`.
  int64_t Size() const;
  bool Donates(size_t input) const {
    return input < 64 && (donated >> input & 1) != 0;
  }
  int64_t CopiesOf(size_t input) const {
    return input < 64 && (copied >> input & 1) != 0 ? copies : 1;
  }
  bool IsEnlarged() const { return copies > 1 || leading_zeros > 0; }
  Layout LayoutOf(size_t input) const;
  // The first input that is the same tensor as this one.
  size_t SourceOf(size_t input) const;

  Inputs Make(DLDataType index_dtype = kDtypeOf<int64_t>) const;
  // Throws a tp::Error if the op refuses the call, which must outlive the
  // result.
  support::Expectation Expect(const Inputs& inputs) const;
  std::string Text(const Inputs& inputs) const;

  const TpOp* op;
  DLDataType dtype;  // Of the operands or, with none, of the result.
  std::vector<std::optional<Shape>> shapes;
  std::vector<OwnedAttr> attrs;

  // An input whose bit is set in `copied` goes to the device repeated `copies`
  // times along its first axis, and the results must repeat likewise. A large
  // call then costs the reference no more than a small one.
  int64_t copies = 1;
  uint64_t copied = 0;
  // The device gets this many slices of zeros before input 0, and indices that
  // count from the start are moved to match. The results must be the same as
  // without the zeros.
  int64_t leading_zeros = 0;

  Fill fill = Fill::kSigned;
  size_t skip = 0;  // The values start this far into their sequence.
  // The index in kLayouts of the first input's layout. Each further input has
  // the next layout. If it is empty, all inputs are dense.
  std::optional<size_t> first_layout;
  uint64_t donated = 0;     // As in TpCall.
  bool aliased = false;     // Operands of one shape are one tensor.
  bool guarded = false;     // Guard tensors are put around its result.
  bool as_program = false;  // A device that compiles also gets it jitted.
  size_t device = 0;        // Its place in TestedDevice::Ordinals.
};

// One plain call for each of the op's samples that is defined for `dtype`,
// smallest first.
std::vector<TestCall> Samples(const TpOp& op, DLDataType dtype);

}  // namespace tp::conformance

#endif  // TENSORPLUG_TESTS_CONFORMANCE_TEST_CALL_H_
