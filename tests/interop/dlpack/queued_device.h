// The streams of the `queued` test device, for tests that play the part of
// another library on it.
//
// A stream runs nothing until someone waits for it. That is the slowest
// schedule that a real device may choose, so missing synchronization gives
// wrong values every time rather than now and then.

#ifndef TENSORPLUG_TESTS_INTEROP_DLPACK_QUEUED_DEVICE_H_
#define TENSORPLUG_TESTS_INTEROP_DLPACK_QUEUED_DEVICE_H_

#include "tensorplug/types.h"

// The stream on which the device does its own work.
inline constexpr intptr_t kQueuedDeviceStream = 7;

extern "C" {

TP_EXPORT void queued_copy(intptr_t stream, void* to, const void* from,
                           size_t size);
// Later work on `stream` waits for what is on `other` now.
TP_EXPORT void queued_wait(intptr_t stream, intptr_t other);
TP_EXPORT void queued_finish(intptr_t stream);

}  // extern "C"

#endif  // TENSORPLUG_TESTS_INTEROP_DLPACK_QUEUED_DEVICE_H_
