// The table of C functions.

#include "tensorplug/runtime.h"

#include "core/abi/guard.h"

namespace tensorplug {
namespace {

TpRuntime MakeTable() {
  TpRuntime table = {.struct_size = sizeof table,
                     .abi_version = TP_ABI_VERSION,
                     .error_new = NewError,
                     .error_free = FreeError};
  AddDeviceFunctions(table);
  AddTensorFunctions(table);
  AddOpFunctions(table);
  AddProgramFunctions(table);
  AddCacheFunctions(table);
  AddGradientFunctions(table);
  AddDlpackFunctions(table);
  AddProfileFunctions(table);
  AddWrapperFunctions(table);
  AddSplittingFunctions(table);
  return table;
}

}  // namespace
}  // namespace tensorplug

const TpRuntime* tp_runtime(uint32_t abi_version) {
  static const TpRuntime runtime = tensorplug::MakeTable();
  const bool served = abi_version >> 16 == TP_ABI_VERSION >> 16 &&
                      abi_version <= TP_ABI_VERSION;
  return served ? &runtime : nullptr;
}
