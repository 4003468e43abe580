#include "core/execute/print.h"

#include <absl/strings/numbers.h>
#include <absl/strings/str_replace.h>

#include <algorithm>
#include <cmath>
#include <cstring>
#include <functional>

#include "core/device/registry.h"
#include "core/execute/indirect.h"
#include "core/execute/transfer.h"

namespace tensorplug {
namespace {

// As in NumPy: past kMostElements, only the ends of each axis are shown.
constexpr int64_t kMostElements = 1000;
constexpr int64_t kEdgeItems = 3;
constexpr int kDigits = 8;
constexpr size_t kLineWidth = 72;
// With many axes, even the ends would be too many to read.
constexpr size_t kMostCells = 10000;

template <typename T>
T Load(const char* address) {
  T value;
  std::memcpy(&value, address, sizeof value);
  return value;
}

// The fewest digits that identify `value`, but no more than `digits`.
template <typename T>
std::string FloatText(T value, int digits) {
  if (std::isnan(value)) return "nan";
  const std::string exact = fmt::format("{}", value);
  const std::string rounded = fmt::format("{:.{}g}", value, digits);
  std::string text = exact.size() <= rounded.size() + 1 ? exact : rounded;
  if (text.find_first_of(".en") == std::string::npos) text += '.';
  return text;
}

template <typename T>
std::string ComplexText(const char* address) {
  const std::string imaginary =
      FloatText(Load<T>(address + sizeof(T)), kDigits);
  return fmt::format("{}{}{}j", FloatText(Load<T>(address), kDigits),
                     imaginary.front() == '-' ? "" : "+", imaginary);
}

std::string ElementText(DLDataType dtype, const char* address) {
  if (dtype == kBool) return *address != 0 ? "True" : "False";
  if (dtype == kFloat32) return FloatText(Load<float>(address), kDigits);
  if (dtype == kFloat64) return FloatText(Load<double>(address), kDigits);
  if (dtype == kComplex64) return ComplexText<float>(address);
  if (dtype == kComplex128) return ComplexText<double>(address);
  if (CategoryOf(dtype) == kIntegers) {
    uint64_t bits = 0;
    std::memcpy(&bits, address, ItemSize(dtype));
    const int spare = 64 - dtype.bits;
    if (dtype.code == kDLUInt) return std::to_string(bits);
    return std::to_string(static_cast<int64_t>(bits << spare) >> spare);
  }
  std::string text = "0x";
  for (int64_t i = ItemSize(dtype) - 1; i >= 0; --i) {
    text += fmt::format("{:02x}", static_cast<uint8_t>(address[i]));
  }
  return text;
}

// Lays a CPU tensor out in nested brackets, with all cells equally wide and
// the points of real numbers one above the other.
class Grid {
 public:
  using Cell = std::function<std::string(const char* address)>;

  Grid(const Tensor& tensor, Cell cell)
      : tensor_(tensor),
        cell_(std::move(cell)),
        shortened_(tp_num_elements(&tensor) > kMostElements) {}

  std::string Text(const char* origin) {
    for (int pass = 0; pass < 3; ++pass) {  // Two passes measure.
      text_.clear();
      cells_ = 0;
      Append(origin, 0);
    }
    return text_;
  }

 private:
  void Append(const char* address, int32_t axis) {
    if (axis == tensor_.rank) {
      std::string cell = cell_(address);
      if (const size_t point = cell.find('.');
          point != std::string::npos && !cell.ends_with('j')) {
        fraction_ = std::max(fraction_, cell.size() - point);
        cell.resize(point + fraction_, ' ');
      }
      width_ = std::max(width_, cell.size());
      text_.append(width_ - cell.size(), ' ') += cell;
      ++cells_;
      return;
    }
    const int64_t length = tensor_.shape[axis];
    const int64_t stride = tensor_.strides[axis] * ItemSize(tensor_.dtype);
    text_ += '[';
    for (int64_t i = 0; i < length; ++i) {
      if (i > 0) Separate(axis);
      if (cells_ >= kMostCells) {
        text_ += "...";
        break;
      }
      if (shortened_ && i == kEdgeItems && length > 2 * kEdgeItems) {
        text_ += "...";
        i = length - kEdgeItems - 1;
      } else {
        Append(address + i * stride, axis + 1);
      }
    }
    text_ += ']';
  }

  void Separate(int32_t axis) {
    text_ += ',';
    size_t breaks = std::min(tensor_.rank - 1 - axis, 2);
    const size_t column = text_.size() - (text_.rfind('\n') + 1);
    if (breaks == 0 && column + width_ + 2 > kLineWidth) breaks = 1;
    text_.append(breaks, '\n').append(breaks > 0 ? axis + 1 : 1, ' ');
  }

  const Tensor& tensor_;
  const Cell cell_;
  const bool shortened_;
  size_t width_ = 0;
  size_t fraction_ = 0;  // The most characters from a point on.
  size_t cells_ = 0;
  std::string text_;
};

// A short decimal that rounds to such a float. Short whole numbers stay exact.
StatusOr<float> Decimal(const Context& context, DLDataType dtype,
                        const char* address) {
  float value = 0;
  TP_RETURN_IF_ERROR(ConvertElement(context, dtype, address, kFloat32, &value));
  if (value == std::trunc(value) && std::abs(value) < 1e5) return value;
  // Fewer digits would identify a float8 too, but would show 1.125 as 1.1.
  for (int digits = dtype.bits == 8 ? 4 : 3; digits <= 5; ++digits) {
    float decimal = 0;
    if (!absl::SimpleAtof(fmt::format("{:.{}g}", value, digits), &decimal)) {
      break;
    }
    uint16_t bits = 0;
    TP_RETURN_IF_ERROR(
        ConvertElement(context, kFloat32, &decimal, dtype, &bits));
    if (std::memcmp(&bits, address, ItemSize(dtype)) == 0) return decimal;
  }
  return value;
}

StatusOr<std::string> Values(const Context& context, Tensor& tensor) {
  TP_ASSIGN_OR_RETURN(Device * cpu, HostDevice());
  TP_ASSIGN_OR_RETURN(const TensorRef host,
                      tensor.indirect() ? OnHost(context, tensor)
                                        : Transfer(context, tensor, *cpu));
  if (Contains(tensor.dims(), 0)) return std::string("[]");
  const DLDataType dtype = tensor.dtype;
  TP_ASSIGN_OR_RETURN(const char* origin, HostAddress(context, *host));
  Status status;
  const auto cell = [&](const char* address) {
    if (CategoryOf(dtype) < kFloats || dtype.bits > 16) {
      return ElementText(dtype, address);
    }
    const StatusOr<float> value = Decimal(context, dtype, address);
    status.Update(value.status());
    return FloatText(value.value_or(0), kDigits);
  };
  std::string text = Grid(*host, cell).Text(origin);
  TP_RETURN_IF_ERROR(status);
  return text;
}

// Resolves a tensor for the `summarize` hook. A view is copied out on the CPU,
// so that printing counts no fallback and works where fallbacks are forbidden.
// A sharded device resolves the view itself, since a copy from the CPU would be
// replicated and would show the wrong layout.
StatusOr<TensorRef> ResolveToShow(const Context& context, Tensor& tensor) {
  if (!NeedsCopying(tensor) || tensor.home().shards()) {
    return Resolve(context, tensor);
  }
  TP_ASSIGN_OR_RETURN(const TensorRef host, OnHost(context, tensor));
  return Transfer(context, *host, tensor.home());
}

StatusOr<std::string> Summary(const Context& context, Tensor& tensor) {
  if (tensor.is_scalar()) return Values(context, tensor);
  if (tensor.device->hooks->summarize == nullptr)
    return Values(context, tensor);
  TP_ASSIGN_OR_RETURN(const TensorRef value, ResolveToShow(context, tensor));
  std::string text;
  const Status status = tensor.home().Call(&TpHooks::summarize, &context,
                                           value.get(), tp::SinkTo(text));
  if (IsDeclined(status)) return Values(context, tensor);
  TP_RETURN_IF_ERROR(status);
  return text;
}

}  // namespace

std::string Print(const Context& context, Tensor& tensor, TpPrint what) {
  const StatusOr<std::string> values = tensor.traced() ? std::string("<traced>")
                                       : what == TP_PRINT_VALUES
                                           ? Values(context, tensor)
                                           : Summary(context, tensor);
  const std::string cause(values.status().message());
  std::string text = values.ok() ? *values : "<unreadable: " + cause + ">";
  if (what != TP_PRINT_ALL) return text;
  return fmt::format(
      "Tensor({}, shape={}, dtype={}, device={})",
      absl::StrReplaceAll(text, {{"\n\n", "\n\n       "}, {"\n", "\n       "}}),
      ShapeText(tensor.dims()), DtypeName(tensor.dtype),
      tensor.is_scalar() ? "None" : tensor.device->name);
}

}  // namespace tensorplug
