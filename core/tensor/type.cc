#include "core/tensor/type.h"

#include <absl/strings/str_join.h>

#include "core/device/registry.h"

namespace tensorplug {

Type Type::Of(const TpTensor& tensor) {
  return {Device::From(tensor.device), tensor.dtype, ToDims(ShapeOf(tensor)),
          tensor.varies};
}

StatusOr<Type> Type::From(const TpType& type) {
  if (type.shape.data == nullptr && type.shape.size > 0) {
    return Invalid("a shape is a null pointer");
  }
  const Ints shape(type.shape.data, type.shape.size);
  TP_ASSIGN_OR_RETURN(Device * device, OrDefault(type.device));
  TP_RETURN_IF_ERROR(CheckDtype(type.dtype));
  const DLDataType dtype = device->Narrowed(type.dtype);
  TP_RETURN_IF_ERROR(device->CheckHolds(dtype));
  TP_RETURN_IF_ERROR(CheckSize(shape, type.dtype));
  const auto valid = [](int64_t dim) { return dim >= TP_UNKNOWN_DIM; };
  if (!device->composite() || !std::all_of(shape.begin(), shape.end(), valid)) {
    if (Contains(shape, TP_UNKNOWN_DIM)) {
      return Invalid("shape {} must be known in full on {}", ShapeText(shape),
                     device->name);
    }
    TP_RETURN_IF_ERROR(CheckDims(shape));
  }
  return Type{device, dtype, ToDims(shape),
              device->composite() ? type.varies : 0};
}

std::string Type::Text() const {
  const auto dim_text = [](std::string* text, int64_t dim) {
    text->append(dim == TP_UNKNOWN_DIM ? "?" : std::to_string(dim));
  };
  return fmt::format("{}[{}]", DtypeName(dtype),
                     absl::StrJoin(shape, ", ", dim_text));
}

}  // namespace tensorplug
