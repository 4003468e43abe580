// Writes one function in MLIR's generic form, which changes least between
// versions of StableHLO.

#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "plugins/tpu/lowering/lower.h"

namespace tp::tpu {

using Shape = std::vector<int64_t>;

struct Type {
  int64_t rank() const { return std::ssize(shape); }
  int64_t size() const;

  DLDataType dtype{};
  Shape shape;
};

// Of a TpTensor or a TpValue.
Type TypeFrom(const auto& tensor) {
  const Ints shape = ShapeOf(tensor);
  return {tensor.dtype, {shape.begin(), shape.end()}};
}

class Builder;

struct Value : Type {
  // False for an optional input that was not given.
  bool present() const { return builder != nullptr; }

  Builder* builder = nullptr;
  std::string name;
};
using Values = std::vector<Value>;

// "1, 2, 3".
std::string List(Ints values);

// Collects the text of one function. Declare its arguments, emit ops (mostly
// through stablehlo.h), and call Finish. Each Value points to its builder, so
// that `a + b` can emit an op.
class Builder {
 public:
  enum Numbers { kNumbersAreLiterals, kNumbersAreArguments };
  explicit Builder(Numbers numbers = kNumbersAreLiterals) : numbers(numbers) {}

  Value Argument(Type type);
  // Adds a scalar argument, for which each run passes the low bits of `value`.
  Value NumberArgument(DLDataType dtype, int64_t value);
  // Such an argument that is 0. There is one for each dtype.
  Value ZeroArgument(DLDataType dtype);

  // `op` has its dialect, and `region` lists any that Region gave.
  Values Emit(std::string_view op, const Values& inputs,
              const std::vector<Type>& results, std::string_view attrs = "",
              std::string_view region = "");

  // The text of a function on scalars, for a reduction, a sort or a scatter.
  std::string Region(const std::vector<DLDataType>& parameters,
                     const std::function<Values(const Values&)>& body);

  // Notes the line of the user's program that the next ops come from.
  void Begin(const char* origin);

  // Makes the program report an error if the scalar `broken` is true when it
  // runs. `value` replaces {} in the message.
  void Require(const Value& broken, const Value& value, TpCode code,
               std::string message);
  // Whether any requirement so far is broken, as a scalar. There must be one.
  Value Failed() const;

  // `replaces` is as in TpProgram, or null.
  Module Finish(Values results, const int32_t* replaces = nullptr) &&;

  // What becomes of lengths and offsets: see Number in stablehlo.h.
  const Numbers numbers;

 private:
  Value Fresh(Type type);

  Values arguments_;
  Values zeros_;
  std::string body_;
  std::string indent_ = "  ";
  int count_ = 0;
  Module module_;
  Value broken_, value_;  // The fields of the Report so far.
};

}  // namespace tp::tpu
