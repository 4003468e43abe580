// Ways to follow a PJRT event, which tells when queued work has ended.

#pragma once

#include <memory>

#include "plugins/tpu/client/library.h"

namespace tp::tpu {

using Event = Owned<pjrt::Event>;

bool HasEnded(const Event& event);

// Blocks until the work has ended, whether it succeeded or not. Throws
// TP_CANCELLED if the context, which may be null, is interrupted first; the
// work then goes on.
void WaitForEnd(const TpContext* context, const Event& event);

// As WaitForEnd, and then throws the work's failure.
void Await(const TpContext* context, const Event& event);

// Keeps `object` alive until the work has ended. It is then released on a
// thread of the library's. Does not block.
void KeepUntilEnd(const Event& event, std::shared_ptr<const void> object);

}  // namespace tp::tpu
