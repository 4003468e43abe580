// Runs ops and copies, without the GIL unless they are brief.

#ifndef TENSORPLUG_INTEROP_PYTHON_OPS_RUN_H_
#define TENSORPLUG_INTEROP_PYTHON_OPS_RUN_H_

#include <algorithm>
#include <cstddef>
#include <initializer_list>
#include <span>

#include "interop/python/base/errors.h"

namespace tp::python {

// Whether a pass over these inputs, broadcast together, is over sooner than
// another thread could make use of the GIL.
bool IsBrief(std::span<const TpTensor* const> inputs);
inline bool IsBrief(const TpTensor* tensor) { return IsBrief({&tensor, 1}); }

// Runs an op, and keeps the GIL if the op's cost says that the call is brief.
// Inputs may be borrowed from Python objects.
class Runner {
 public:
  explicit Runner(const char* name);

  const TpOp& op() const { return *op_; }
  void operator()(const TpCall& call) const;
  // For an op with one result.
  Tensor operator()(std::initializer_list<const TpTensor*> inputs,
                    std::initializer_list<Attr> attrs = {}) const;

 private:
  bool IsBrief(const TpCall& call) const;

  const TpOp* op_;
};

// A string as a template's argument.
template <size_t N>
struct Literal {
  constexpr Literal(const char (&given)[N]) { std::copy_n(given, N, text); }
  char text[N]{};
};

template <Literal kName>
Tensor Run(std::initializer_list<const TpTensor*> inputs,
           std::initializer_list<Attr> attrs = {}) {
  static const Runner kRunner(kName.text);
  return kRunner(inputs, attrs);
}

Tensor Transfer(const Tensor& tensor, TpDevice* device,
                TpCopy copy = TP_COPY_IF_NEEDED);

}  // namespace tp::python

#endif  // TENSORPLUG_INTEROP_PYTHON_OPS_RUN_H_
