// The C++ layer for gradients.

#ifndef TENSORPLUG_GRADIENT_HPP_
#define TENSORPLUG_GRADIENT_HPP_

#include "tensorplug/runtime.hpp"

#endif  // TENSORPLUG_GRADIENT_HPP_
