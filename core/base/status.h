// Errors: absl::Status inside the library, TpError at its edges.

#ifndef TENSORPLUG_CORE_BASE_STATUS_H_
#define TENSORPLUG_CORE_BASE_STATUS_H_

#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <fmt/format.h>

#include <string>
#include <string_view>
#include <utility>

#include "tensorplug/types.h"

#define TP_RETURN_IF_ERROR(expression)                                   \
  do {                                                                   \
    if (absl::Status status_ = (expression); !status_.ok()) [[unlikely]] \
      return status_;                                                    \
  } while (false)

#define TP_JOIN_TOKENS(a, b) a##b
#define TP_JOIN(a, b) TP_JOIN_TOKENS(a, b)

// NOLINTBEGIN(bugprone-macro-parentheses): `target` may be a declaration.
#define TP_ASSIGN_OR_RETURN(target, expression)            \
  auto TP_JOIN(result_, __LINE__) = (expression);          \
  if (!TP_JOIN(result_, __LINE__).ok()) [[unlikely]]       \
    return std::move(TP_JOIN(result_, __LINE__)).status(); \
  target = *std::move(TP_JOIN(result_, __LINE__))
// NOLINTEND(bugprone-macro-parentheses)

namespace tensorplug {

using absl::OkStatus;
using absl::Status;
using absl::StatusOr;

template <typename... Args>
[[gnu::cold, gnu::noinline]] Status Fail(
    TpCode code, fmt::format_string<const Args&...> format,
    const Args&... args) {
  return {static_cast<absl::StatusCode>(code), fmt::format(format, args...)};
}

template <typename... Args>
Status Invalid(fmt::format_string<const Args&...> format, const Args&... args) {
  return Fail(TP_INVALID_ARGUMENT, format, args...);
}

// What a hook that declined, or is absent, comes to.
inline Status Declined() {
  return {static_cast<absl::StatusCode>(TP_DECLINED), ""};
}
inline bool IsDeclined(const Status& status) {
  return !status.ok() && status.raw_code() == TP_DECLINED;
}

// For an optional hook with nothing to give back, where declining does no harm.
inline Status UnlessDeclined(Status status) {
  return IsDeclined(status) ? OkStatus() : std::move(status);
}

// Takes no memory to make.
Status OutOfMemory() noexcept;

// The same code, with the message "`subject`: message". OK stays OK.
Status Prefixed(std::string_view subject, const Status& status);

// Frees `error`. It throws nothing, since whoever called the hook that failed
// has yet to settle who owns the payloads.
Status ToStatus(TpError* error) noexcept;
TpError* ToError(const Status& status) noexcept;

// TpRuntime.error_new and TpRuntime.error_free.
[[gnu::format(printf, 2, 3)]] TpError* NewError(TpCode code, const char* format,
                                                ...) noexcept;
void FreeError(TpError* error) noexcept;

}  // namespace tensorplug

#endif  // TENSORPLUG_CORE_BASE_STATUS_H_
