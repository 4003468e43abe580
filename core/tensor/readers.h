#pragma once

#include <absl/container/inlined_vector.h>

#include <memory>

#include "core/base/context.h"
#include "core/base/status.h"
#include "core/base/word_lock.h"

namespace tensorplug {

// Something that relies on a tensor's present elements: a tape that saved the
// tensor, or a view's cached copy of them.
class Reader {
 public:
  virtual ~Reader() = default;
  // Called at least once before those elements next change, on any thread. A
  // write that is `traced` changes no memory.
  virtual Status BeforeWrite(const Context& context, bool traced) = 0;
};

// The readers of one tensor's memory. The list keeps none of them alive.
class Readers {
 public:
  void Add(const std::shared_ptr<Reader>& reader);
  // Tells each reader and then forgets it. One that fails stays in the list.
  Status Notify(const Context& context, bool traced);

 private:
  std::shared_ptr<Reader> Last();

  WordLock lock_;
  absl::InlinedVector<std::weak_ptr<Reader>, 2> list_;
  size_t num_alive_ = 0;  // When the list was last pruned.
};

}  // namespace tensorplug
