// The C++ layer for programs and variables.

#ifndef TENSORPLUG_JIT_HPP_
#define TENSORPLUG_JIT_HPP_

#include "tensorplug/runtime.hpp"

#endif  // TENSORPLUG_JIT_HPP_
