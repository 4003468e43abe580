// How work on a component is told apart from the rest, so that a failure or a
// stall can be laid at its door.

#ifndef TENSORPLUG_PLUGINS_PARALLEL_COMPOSITE_SCOPE_H_
#define TENSORPLUG_PLUGINS_PARALLEL_COMPOSITE_SCOPE_H_

#include <mutex>
#include <string>
#include <vector>

#include "tensorplug/plugin.hpp"

namespace tp::parallel {

// A component, or a component of one.
struct Place {
  // Component `index` of the device that is called `outer`, if that is nested.
  Place(TpDevice* device, size_t index, const std::string& outer = "");

  TpDevice* device;
  std::string label;  // As in "component 1 (cpu:0)".
};

// Where a job that its caller may give up on has got to.
class Progress {
 public:
  explicit Progress(const TpOp* op) : op(op) {}

  // Throws once the job was given up.
  void Enter(const Place& place);
  void Leave(const Place& place);
  // Names the places that the job is in.
  std::string GiveUp();

  const TpOp* const op;  // That the job runs; may be null.

 private:
  std::mutex mutex_;
  std::vector<const Place*> places_;
  bool given_up_ = false;
};

// What one thread needs to work on the components.
struct Scope {
  // Runs `body`, whose error then starts with the label of `place`.
  template <typename Body>
  auto On(const Place& place, Body&& body) const {
    const Visit visit(progress, place);
    try {
      return body();
    } catch (const Error& error) {
      throw Blame(place, error);
    }
  }

  // `x` on that device, in the same memory if they can share it.
  Tensor Move(const Tensor& x, TpDevice* device) const;

  const TpContext* context;
  Progress* progress = nullptr;

 private:
  struct Visit {
    Visit(Progress* progress, const Place& place)
        : progress(progress), place(place) {
      if (progress != nullptr) progress->Enter(place);
    }
    Visit(const Visit&) = delete;
    ~Visit() {
      if (progress != nullptr) progress->Leave(place);
    }
    Progress* progress;
    const Place& place;
  };

  Error Blame(const Place& place, const Error& error) const;
};

}  // namespace tp::parallel

#endif  // TENSORPLUG_PLUGINS_PARALLEL_COMPOSITE_SCOPE_H_
