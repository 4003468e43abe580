#include "core/base/status.h"

#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <new>

namespace tensorplug {
namespace {

// Stands in when there is no memory for the real error.
TpError out_of_memory = {TP_RESOURCE_EXHAUSTED, "out of host memory"};

}  // namespace

Status FormatStatus(TpCode code, fmt::string_view format,
                    fmt::format_args args) {
  return {static_cast<absl::StatusCode>(code), fmt::vformat(format, args)};
}

Status Declined() { return {static_cast<absl::StatusCode>(TP_DECLINED), ""}; }

Status Prefixed(std::string_view subject, const Status& status) {
  if (status.ok()) return status;
  return Fail(static_cast<TpCode>(status.code()), "{}: {}", subject,
              std::string(status.message()));
}

Status ToStatus(TpError* error) {
  if (error == nullptr) return OkStatus();
  const std::unique_ptr<TpError, decltype(&FreeError)> owner(error, FreeError);
  if (error->code == TP_DECLINED)
    return Fail(TP_DECLINED, "{}", error->message);
  const bool canonical =
      error->code >= TP_CANCELLED && error->code <= TP_UNAUTHENTICATED;
  return Fail(canonical ? error->code : TP_UNKNOWN, "{}", error->message);
}

TpError* ToError(const Status& status) noexcept {
  if (status.ok()) return nullptr;
  return NewError(static_cast<TpCode>(status.code()), "%.*s",
                  static_cast<int>(status.message().size()),
                  status.message().data());
}

TpError* NewError(TpCode code, const char* format, ...) noexcept {
  char* message = nullptr;
  va_list args;
  va_start(args, format);
  const int length = vasprintf(&message, format != nullptr ? format : "", args);
  va_end(args);
  if (length < 0) return &out_of_memory;
  auto* error = new (std::nothrow) TpError{code, message};
  if (error != nullptr) return error;
  std::free(message);
  return &out_of_memory;
}

void FreeError(TpError* error) noexcept {
  if (error == nullptr || error == &out_of_memory) return;
  std::free(const_cast<char*>(error->message));
  delete error;
}

}  // namespace tensorplug
