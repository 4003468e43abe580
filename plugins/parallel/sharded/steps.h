#ifndef TENSORPLUG_PLUGINS_PARALLEL_SHARDED_STEPS_H_
#define TENSORPLUG_PLUGINS_PARALLEL_SHARDED_STEPS_H_

#include <functional>
#include <initializer_list>
#include <span>
#include <string>
#include <vector>

#include "plugins/parallel/sharded/value.h"

namespace tp::sharded {

// What a plan tells people about its communication.
struct Notes {
  // An input that was gathered because its op has no rule for the split.
  struct Gather {
    // Adds it to the running profile, if any.
    void Report(const TpContext* context) const;

    std::string name;
    DLDataType dtype;
    Shape shape;
  };

  std::string collectives;  // A line for each.
  std::vector<Gather> gathers;
};

// Runs ops on the mesh. Everything that the sharded device does is such a
// sequence of steps, so the same code runs an op at once and, if the context
// has a trace, makes a plan of a whole program.
class Steps {
 public:
  // `notes` is for a plan, and otherwise null.
  Steps(const Mesh& mesh, const TpContext* context, const char* cause,
        Notes* notes = nullptr)
      : mesh(mesh), context(context), cause(cause), notes_(notes) {}

  // The call's own device and results are not used.
  void Run(TpCall call, std::span<Tensor> results) const;
  // The same for one result, with `parts` in place of the call's inputs.
  Tensor RunOn(TpCall call, std::span<const Tensor> parts) const;
  Tensor Run(const char* op, const std::vector<Tensor>& inputs,
             std::initializer_list<Attr> attrs = {}) const;
  Tensor Upload(DLDataType dtype, Ints shape, const void* host) const;
  Value Replicated(DLDataType dtype, Ints shape, const void* host) const {
    return {dtype, ToShape(shape), Upload(dtype, shape, host)};
  }

  // Runs a collective on `part`, a stage of `value`, across `levels`. `attrs`
  // lacks the level.
  Tensor Collective(const char* op, const Value& value, Tensor part,
                    Levels levels, std::vector<TpAttr> attrs,
                    const char* why = nullptr) const;
  void NoteGather(const Value& value) const;

  // Runs an op whose attributes differ between the members of `levels`.
  // `row(member)` gives the shape of its result, and then the attributes. An
  // update may overwrite input 0 if that has only one reference.
  using Row = std::vector<Shape>;
  using Borrowed = std::vector<const TpTensor*>;
  Tensor Local(const char* op, Borrowed inputs, Levels levels,
               const std::function<Row(int64_t member)>& row,
               bool must_vary = false) const;
  // Runs `op`, a reshape or a broadcast, to each member's share of `shape`.
  Tensor ToLocalShape(const char* op, const Tensor& part, const Splits& splits,
                      Ints shape, bool must_vary = false) const;
  // A 0-d integer tensor that is `numbers[i]` on member i of `levels`.
  Tensor PerMember(Levels levels, Ints numbers) const;

  const Mesh& mesh;
  const TpContext* const context;
  const char* cause;  // The op at hand, as TpNode.origin.

 private:
  Notes* const notes_;
};

// The host scalar that changes no sum of this dtype, not even the sign of -0.
Tensor NeutralZero(DLDataType dtype);

}  // namespace tp::sharded

#endif  // TENSORPLUG_PLUGINS_PARALLEL_SHARDED_STEPS_H_
