#include "support/fork_count.h"

#include <pthread.h>

namespace tp::support {
namespace {

// Written only in a new child, which has one thread.
int forks = 0;
[[maybe_unused]] const int registered =
    pthread_atfork(nullptr, nullptr, [] { ++forks; });

}  // namespace

int ForkCount() { return forks; }

}  // namespace tp::support
