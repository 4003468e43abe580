// Tracks which component is at work, so that an error or a timeout can name it.

#ifndef TENSORPLUG_PLUGINS_PARALLEL_COMPOSITE_SCOPE_H_
#define TENSORPLUG_PLUGINS_PARALLEL_COMPOSITE_SCOPE_H_

#include <mutex>
#include <string>
#include <vector>

#include "tensorplug/plugin.hpp"

namespace tp::parallel {

// One of the devices inside a composite device, at any depth, with its name in
// messages.
struct Component {
  // `outer` is the label of the nested device that holds it, if there is one.
  Component(TpDevice* device, size_t index, const std::string& outer = "");

  TpDevice* device;
  std::string label;  // As in "component 1 (cpu:0)".
};

// The components that a job under the Watchdog is working on. The job enters
// and leaves them from its threads, and the caller may abandon it at any time.
class Progress {
 public:
  explicit Progress(const TpOp* op) : op(op) {}

  // Throws TP_CANCELLED once the job was abandoned.
  void Enter(const Component& component);
  void Leave(const Component& component);
  // Returns the labels of the components that are still at work.
  std::string Abandon();

  const TpOp* const op;  // The op that the job runs, or null.

 private:
  std::mutex mutex_;
  std::vector<const Component*> active_;
  bool abandoned_ = false;
};

// What a thread needs to call components: the context to pass them, and the
// Progress of its job if that is under the Watchdog. Every call of a component
// goes through On.
struct Scope {
  // Runs `body` as work on `component`, and puts its label before any error.
  template <typename Body>
  auto On(const Component& component, Body&& body) const {
    const Entered entered(progress, component);
    try {
      return body();
    } catch (const Error& error) {
      throw WithLabel(component, error);
    }
  }

  // Returns `x` on `device`, without a copy if the two can share memory.
  Tensor Move(const Tensor& x, TpDevice* device) const;

  const TpContext* context;
  Progress* progress = nullptr;

 private:
  struct Entered {
    Entered(Progress* progress, const Component& component)
        : progress(progress), component(component) {
      if (progress != nullptr) progress->Enter(component);
    }
    Entered(const Entered&) = delete;
    ~Entered() {
      if (progress != nullptr) progress->Leave(component);
    }
    Progress* progress;
    const Component& component;
  };

  Error WithLabel(const Component& component, const Error& error) const;
};

}  // namespace tp::parallel

#endif  // TENSORPLUG_PLUGINS_PARALLEL_COMPOSITE_SCOPE_H_
