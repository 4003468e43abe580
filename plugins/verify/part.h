// Some nodes of a program, as a program of their own on the component.

#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "plugins/verify/array.h"

namespace tp::verify {

using Nodes = std::vector<const TpNode*>;  // In the program's order.

// The node's op and attributes, and the dtypes of its results.
Step StepOf(const TpProgram& program, const TpNode& node);

// Values go by their indices in the whole program, which must outlive it.
class Part {
 public:
  // If `may_replace`, a result replaces an argument where it does so in the
  // whole program.
  Part(const TpProgram& program, Nodes nodes, const Device& device,
       bool may_replace);

  const Nodes& nodes() const { return nodes_; }
  // What it reads, other than literals and its own values.
  const std::vector<int32_t>& args() const { return args_; }
  // What it computes for the rest of the program, or for its caller.
  const std::vector<int32_t>& results() const { return results_; }
  bool Replaces(int32_t arg) const;

  std::vector<Tensor> Call(std::span<const TpTensor* const> args) const;
  void WriteDeviceText(TpSink sink) const;
  // The lines of a report that list the nodes.
  std::string Listing() const;

 private:
  struct FreeFunction {
    void operator()(TpFunction* function) const {
      api->function_free(function);
    }
  };

  void FindArgsAndResults(bool may_replace);
  void Keep(const Device& device);

  const TpProgram* program_;
  Nodes nodes_;
  std::vector<int32_t> args_;
  std::vector<int32_t> results_;
  std::map<int32_t, int32_t> replaced_;  // The argument, by result.
  std::unique_ptr<TpFunction, FreeFunction> function_;
};

}  // namespace tp::verify
