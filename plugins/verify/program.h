// A compiled program, which is checked at each run.
//
// Its ops first run one by one, each judged on its own inputs. The component
// then runs them compiled together, and those results must be the same, up to
// what rounding explains. If they are not, the program is cut down to the
// fewest ops that still differ.

#pragma once

#include <functional>
#include <map>
#include <optional>
#include <variant>
#include <vector>

#include "plugins/verify/component.h"
#include "plugins/verify/judge.h"
#include "plugins/verify/options.h"
#include "plugins/verify/part.h"

namespace tp::verify {

// Its functions work under tp::current_context, and throw what they find.
class Program {
 public:
  // The ops of `on_cpu` cut it into parts.
  Program(const Component& component, const TpProgram& program,
          const Ops& on_cpu);

  // Gives the results to `deliver`. A failure, also of `deliver`, leaves the
  // arguments as they were.
  void Run(Values args,
           const std::function<void(std::vector<Value>)>& deliver) const;
  void WriteDeviceText(TpSink sink) const;

 private:
  using Frame = std::vector<Value*>;        // By index; null until computed.
  using Arrays = std::map<int32_t, Array>;  // By index.

  std::vector<Value> RunPart(const Part& part, const Frame& frame) const;
  std::vector<Value> RunOneOp(const Part& part, const Frame& frame) const;
  // Gives the part's results and, if `keep_all`, every value that it reads.
  Arrays RunOpByOp(const Part& part, Frame frame, bool keep_all) const;
  // Runs the part compiled, and holds its `results` to those in `known`.
  std::optional<Fault> RunCompiled(const Part& part, Values args,
                                   const Arrays& known, int trials,
                                   std::vector<Value>& results) const;
  [[noreturn]] void Narrow(const Part& part, const Frame& frame,
                           Fault fault) const;

  const Component& component_;
  const TpProgram& program_;
  Arrays literals_;
  // A node stands for itself on the CPU.
  std::vector<std::variant<Part, const TpNode*>> stages_;
};

}  // namespace tp::verify
