// The two little languages of the op table.
//
// A signature is a Python parameter list. A parameter with no type is an
// operand; the types are operands, mask, indices, bytes, bool, int, float,
// number, ints, dtype and str.
//
//   sum(x, /, *, axis: ints = None, keepdims: bool = False)
//
// Samples are separated by semicolons. Each has the shape of every input, or
// None for an absent one, and then attributes by name.
//
//   [2, 3] axis=[0]; [0] keepdims=True

#pragma once

#include <forward_list>
#include <string>
#include <string_view>
#include <vector>

#include "core/base/status.h"
#include "tensorplug/runtime.h"

namespace tensorplug {

// What parsed attributes and names point at. Moving it moves none of that.
struct Literals {
  std::forward_list<std::string> strings;
  std::forward_list<std::vector<int64_t>> lists;
};

struct Signature {
  const char* name = nullptr;
  std::vector<const TpParam*> params;
  std::vector<const TpParam*> inputs;
  std::vector<const TpParam*> attrs;
  bool variadic = false;  // The one input parameter takes any number.

  std::forward_list<TpParam> storage;
  Literals literals;
};

struct Samples {
  std::vector<TpSample> list;

  std::forward_list<std::vector<TpAttr>> storage;
  Literals literals;
};

StatusOr<Signature> ParseSignature(std::string_view text);
StatusOr<Samples> ParseSamples(const Signature& signature,
                               std::string_view text);

// Refuses a kind of attribute that callers may not give for `param`.
Status CheckKind(const TpParam& param, TpKind given);
// Refuses a null list or string, and a dtype that tensors cannot have.
Status CheckAttr(const TpParam& param, const TpAttr& attr);

}  // namespace tensorplug
