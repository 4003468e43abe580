#include "plugins/parallel/composite/scope.h"

#include <algorithm>
#include <string_view>

namespace tp::parallel {
namespace {

// Shortens a name. That of a nested device includes the names of all its
// components, so it can be very long.
std::string Abridged(std::string_view name) {
  size_t size = 200;
  if (name.size() <= size) return std::string(name);
  while (size > 0 && (name[size] & 0xc0) == 0x80) --size;  // Within UTF-8.
  return std::string(name.substr(0, size)) + "...";
}

}  // namespace

Component::Component(TpDevice* device, size_t index, const std::string& outer)
    : device(device),
      label((outer.empty() ? "" : outer + ": ") + "component " +
            std::to_string(index) + " (" + Abridged(device->name) + ")") {}

void Progress::Enter(const Component& component) {
  const std::lock_guard lock(mutex_);
  if (abandoned_) throw Error(TP_CANCELLED, "cancelled");
  active_.push_back(&component);
}

void Progress::Leave(const Component& component) {
  const std::lock_guard lock(mutex_);
  active_.erase(std::ranges::find(active_, &component));
}

std::string Progress::Abandon() {
  const std::lock_guard lock(mutex_);
  abandoned_ = true;
  std::ranges::sort(active_);
  std::string names;
  const Component* last = nullptr;
  for (const Component* component : active_) {
    if (component != last)
      names += (last != nullptr ? " and " : "") + component->label;
    last = component;
  }
  return names.empty() ? "the components" : names;
}

Tensor Scope::Move(const Tensor& x, TpDevice* device) const {
  if (x->device == device) return x;
  Tensor moved;
  Check(
      api->transfer(context, x.get(), device, TP_COPY_IF_NEEDED, moved.out()));
  return moved;
}

Error Scope::WithLabel(const Component& component, const Error& error) const {
  std::string_view message = error.what();
  // A job under the Watchdog has a new context, so the runtime has named the op
  // and the component once more.
  if (progress != nullptr && progress->op != nullptr) {
    const std::string repeated = std::string(progress->op->name) + " on " +
                                 component.device->name + ": ";
    if (message.starts_with(repeated)) message.remove_prefix(repeated.size());
  }
  return {error.code(), component.label + ": " + std::string(message)};
}

}  // namespace tp::parallel
