#include "core/base/status.h"

#include <cstdarg>
#include <cstdio>
#include <cstdlib>
#include <memory>
#include <new>

namespace tensorplug {
namespace {

// These are returned when there is no memory for the real error. The second
// keeps the code TP_DATA_LOSS, so that the caller still learns that a value was
// overwritten.
TpError out_of_memory = {TP_RESOURCE_EXHAUSTED, "out of host memory"};
TpError data_loss = {TP_DATA_LOSS, "out of host memory"};

const Status* Kept(const TpError& error) {
  return new Status(static_cast<absl::StatusCode>(error.code), error.message);
}

const Status* const out_of_memory_status = Kept(out_of_memory);
const Status* const data_loss_status = Kept(data_loss);

}  // namespace

Status OutOfMemory() noexcept { return *out_of_memory_status; }

Status Prefixed(std::string_view subject, const Status& status) {
  if (status.ok()) return status;
  return Fail(static_cast<TpCode>(status.code()), "{}: {}", subject,
              std::string(status.message()));
}

Status ToStatus(TpError* error) noexcept {
  if (error == nullptr) return OkStatus();
  const std::unique_ptr<TpError, decltype(&FreeError)> owner(error, FreeError);
  const TpCode code = error->code;
  const bool known = code == TP_DECLINED ||
                     (code >= TP_CANCELLED && code <= TP_UNAUTHENTICATED);
  try {
    return Fail(known ? code : TP_UNKNOWN, "{}", error->message);
  } catch (const std::bad_alloc&) {
    return code == TP_DATA_LOSS ? *data_loss_status : OutOfMemory();
  }
}

TpError* ToError(const Status& status) noexcept {
  if (status.ok()) return nullptr;
  return NewError(static_cast<TpCode>(status.code()), "%.*s",
                  static_cast<int>(status.message().size()),
                  status.message().data());
}

TpError* NewError(TpCode code, const char* format, ...) noexcept {
  if (format == nullptr) return NewError(code, "the error has no message");
  char* message = nullptr;
  va_list args;
  va_start(args, format);
  const int length = vasprintf(&message, format, args);
  va_end(args);
  TpError* stand_in = code == TP_DATA_LOSS ? &data_loss : &out_of_memory;
  if (length < 0) return stand_in;
  auto* error = new (std::nothrow) TpError{code, message};
  if (error != nullptr) return error;
  std::free(message);
  return stand_in;
}

void FreeError(TpError* error) noexcept {
  if (error == nullptr || error == &out_of_memory || error == &data_loss) {
    return;
  }
  std::free(const_cast<char*>(error->message));
  delete error;
}

}  // namespace tensorplug
