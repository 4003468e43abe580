#include "core/base/signature_cache.h"

namespace tensorplug {

void CacheKey::Add(const TpAttr& attr) {
  Add(attr.kind);
  if (attr.kind == TP_INTS) {
    Add(IntsOf(attr));
  } else if (attr.kind == TP_STRING) {
    for (const char letter : std::string_view(attr.string)) Add(letter);
    Add(0);
  } else if (attr.kind == TP_DTYPE) {
    Add(attr.dtype);
  } else if (attr.kind != TP_NONE) {
    Add(attr.i);  // Or the bits of a float.
  }
}

std::shared_ptr<void> SignatureCache::Insert(
    const CacheKey& key, const std::shared_ptr<void>& value) {
  const auto lock = Lock();
  return entries_.Insert(std::string(key.bytes()), value);
}

}  // namespace tensorplug
