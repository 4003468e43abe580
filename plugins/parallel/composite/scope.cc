#include "plugins/parallel/composite/scope.h"

#include <algorithm>
#include <string_view>

namespace tp::parallel {
namespace {

// A nested device's name holds those of all its components.
std::string Abridged(std::string_view name) {
  size_t size = 200;
  if (name.size() <= size) return std::string(name);
  while (size > 0 && (name[size] & 0xc0) == 0x80) --size;  // Within UTF-8.
  return std::string(name.substr(0, size)) + "...";
}

}  // namespace

Place::Place(TpDevice* device, size_t index, const std::string& outer)
    : device(device),
      label((outer.empty() ? "" : outer + ": ") + "component " +
            std::to_string(index) + " (" + Abridged(device->name) + ")") {}

void Progress::Enter(const Place& place) {
  const std::lock_guard lock(mutex_);
  if (given_up_) throw Error(TP_CANCELLED, "cancelled");
  places_.push_back(&place);
}

void Progress::Leave(const Place& place) {
  const std::lock_guard lock(mutex_);
  places_.erase(std::ranges::find(places_, &place));
}

std::string Progress::GiveUp() {
  const std::lock_guard lock(mutex_);
  given_up_ = true;
  std::ranges::sort(places_);
  std::string names;
  const Place* last = nullptr;
  for (const Place* place : places_) {
    if (place != last) names += (last != nullptr ? " and " : "") + place->label;
    last = place;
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

Error Scope::Blame(const Place& place, const Error& error) const {
  std::string_view message = error.what();
  // Such a job has a context of its own, so the runtime names the op again.
  if (progress != nullptr && progress->op != nullptr) {
    const std::string repeated =
        std::string(progress->op->name) + " on " + place.device->name + ": ";
    if (message.starts_with(repeated)) message.remove_prefix(repeated.size());
  }
  return {error.code(), place.label + ": " + std::string(message)};
}

}  // namespace tp::parallel
