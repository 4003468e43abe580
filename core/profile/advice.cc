#include "core/profile/advice.h"

#include <absl/strings/str_split.h>

#include <algorithm>
#include <functional>
#include <utility>

namespace tensorplug {
namespace {

// A loss that no advice has ended yet, and the primitives that it still needs.
struct OpenLoss {
  bool EndedBy(const KernelNames& kernels) const {
    return kernels.contains(total->kernel.view()) ||
           (!primitives.empty() && std::ranges::includes(kernels, primitives));
  }

  const LossTotal* total;
  KernelNames primitives;
};

Advice Weigh(const KernelNames& kernels, const std::vector<OpenLoss>& open) {
  Advice advice = {.kernels = kernels};
  for (const OpenLoss& loss : open) {
    if (!loss.EndedBy(kernels)) continue;
    advice.saving += loss.total->time;
    advice.ended.push_back(loss.total);
    advice.alternative = loss.primitives;
  }
  if (advice.ended.size() > 1 || advice.alternative == kernels) {
    advice.alternative.clear();
  }
  return advice;
}

// A primitive wins a tie, since other programs will need it too.
Advice BestAdvice(const std::vector<OpenLoss>& open) {
  Advice best;
  const auto consider = [&](const KernelNames& kernels) {
    if (kernels.empty()) return;
    Advice next = Weigh(kernels, open);
    if (best.kernels.empty() || next.saving / std::ssize(kernels) >
                                    best.saving / std::ssize(best.kernels)) {
      best = std::move(next);
    }
  };
  for (const OpenLoss& loss : open) consider(loss.primitives);
  for (const OpenLoss& loss : open) consider({loss.total->kernel.view()});
  return best;
}

}  // namespace

std::vector<Advice> Advise(std::vector<const LossTotal*> losses, size_t count) {
  std::ranges::sort(losses, std::greater(), &LossTotal::time);
  std::vector<OpenLoss> open;
  for (const LossTotal* loss : losses) {
    KernelNames& names = open.emplace_back(OpenLoss{loss}).primitives;
    for (const auto name : absl::StrSplit(loss->primitives.chars.data(), ", ",
                                          absl::SkipEmpty())) {
      names.emplace(name.data(), name.size());
    }
  }
  std::vector<Advice> steps;
  while (!open.empty() && steps.size() < count) {
    const KernelNames& written = steps.emplace_back(BestAdvice(open)).kernels;
    std::erase_if(open, [&](const OpenLoss& loss) {
      return loss.EndedBy(written) ||
             written.contains(loss.total->outer.view());
    });
    for (OpenLoss& loss : open) {
      for (const std::string_view name : written) loss.primitives.erase(name);
    }
  }
  return steps;
}

}  // namespace tensorplug
