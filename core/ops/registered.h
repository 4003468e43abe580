// Ops that plugins and programs add to the table.

#ifndef TENSORPLUG_CORE_OPS_REGISTERED_H_
#define TENSORPLUG_CORE_OPS_REGISTERED_H_

#include "core/ops/op.h"

namespace tensorplug {

StatusOr<const Op*> RegisterOp(const TpOpRow& given);

}  // namespace tensorplug

#endif  // TENSORPLUG_CORE_OPS_REGISTERED_H_
