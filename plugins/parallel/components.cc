#include "plugins/parallel/components.h"

#include <algorithm>
#include <exception>
#include <string>

namespace tensorplug::parallel {
namespace {

// Below this many elements, read and written, an op takes a few microseconds.
constexpr int64_t kHandOffElements = 16384;

}  // namespace

void Tuple::Fill(TpTensor* slot) && {
  for (int32_t axis = 0; axis < slot->rank; ++axis) {
    const int64_t dim = parts.front()->shape[axis];
    const auto agrees = [&](const tp::Tensor& part) {
      return part->shape[axis] == dim;
    };
    if (std::all_of(parts.begin(), parts.end(), agrees))
      slot->shape[axis] = dim;
  }
  slot->payload = new Tuple(std::move(*this));
}

Components::Components(const TpDevice& device)
    : devices_(device.components, device.num_components),
      cpus_(AvailableCpus()),
      workers_(std::min<size_t>(size(), cpus_) - 1) {}

std::vector<tp::Tensor> Components::Map(const TpContext* context,
                                        int64_t elements, const Step& step) {
  const auto budget =
      static_cast<size_t>(context->threads > 0 ? context->threads : cpus_);
  const size_t lanes =
      elements < kHandOffElements ? 1 : std::min(size(), budget);
  const TpContext share = {.struct_size = sizeof share,
                           .parent = context,
                           .threads = static_cast<int32_t>(budget / lanes)};

  std::vector<tp::Tensor> parts(size());
  std::vector<std::exception_ptr> failures(size());
  std::atomic<size_t> next = 0;
  const auto work = [&](size_t /*lane*/) {
    for (size_t i = next++; i < size(); i = next++) {
      try {
        parts[i] = step(i, &share);
      } catch (...) {
        failures[i] = std::current_exception();
      }
    }
  };
  if (lanes == 1) {
    work(0);
  } else {
    workers_.Run(lanes, std::cref(work));
  }

  for (size_t i = 0; i < size(); ++i) {
    try {
      if (failures[i]) std::rethrow_exception(failures[i]);
    } catch (const tp::Error& error) {
      throw tp::Error(error.code(), "component " + std::to_string(i) + " (" +
                                        devices_[i]->name +
                                        "): " + error.what());
    }
  }
  return parts;
}

}  // namespace tensorplug::parallel
