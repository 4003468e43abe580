#pragma once

#include <forward_list>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/base/shape.h"

namespace tensorplug {

// The attributes of a call, with the lists and strings that they point at.
// Copies share them.
class Attrs {
 public:
  Attrs() = default;
  explicit Attrs(std::span<const TpAttr> borrowed) {
    if (borrowed.empty()) return;
    auto kept = std::make_shared<Kept>();
    kept->attrs.assign(borrowed.begin(), borrowed.end());
    for (TpAttr& attr : kept->attrs) {
      if (attr.kind == TP_INTS) {
        attr.ints.data = kept->lists.emplace_front(ToDims(IntsOf(attr))).data();
      } else if (attr.kind == TP_STRING) {
        attr.string = kept->strings.emplace_front(attr.string).c_str();
      }
    }
    kept_ = std::move(kept);
  }

  std::span<const TpAttr> get() const {
    return kept_ ? kept_->attrs : std::span<const TpAttr>();
  }
  const TpAttr& operator[](size_t i) const { return kept_->attrs[i]; }

 private:
  struct Kept {
    std::vector<TpAttr> attrs;
    std::forward_list<Dims> lists;
    std::forward_list<std::string> strings;
  };

  std::shared_ptr<const Kept> kept_;
};

}  // namespace tensorplug
