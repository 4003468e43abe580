#ifndef TENSORPLUG_SUPPORT_FORK_COUNT_H_
#define TENSORPLUG_SUPPORT_FORK_COUNT_H_

namespace tp::support {

// How many forks lie between this process and the one that loaded this code.
//
// The child of a fork has none of its parent's other threads, and their locks
// may still be held. An object that owns threads notes this count when it is
// made, and must be abandoned, not destroyed, once the count has changed.
int ForkCount();

}  // namespace tp::support

#endif  // TENSORPLUG_SUPPORT_FORK_COUNT_H_
