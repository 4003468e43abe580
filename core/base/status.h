// Errors: absl::Status inside the library, TpError at its edges.

#pragma once

#include <absl/status/status.h>
#include <absl/status/statusor.h>
#include <fmt/format.h>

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

// The status of a hook that declined or is absent.
inline Status Declined() {
  return {static_cast<absl::StatusCode>(TP_DECLINED), ""};
}
inline bool IsDeclined(const Status& status) {
  return !status.ok() && status.raw_code() == TP_DECLINED;
}

// OK if `status` is a refusal by Declined, and otherwise `status`.
inline Status UnlessDeclined(Status status) {
  return IsDeclined(status) ? OkStatus() : std::move(status);
}

// Takes no memory to make.
Status OutOfMemory() noexcept;

// The same code, with the message "`subject`: message". OK stays OK.
Status Prefixed(std::string_view subject, const Status& status);

// Converts `error` and frees it. This must not throw: when a hook fails, its
// caller has yet to take ownership of the payloads that the hook left in its
// result slots.
Status ToStatus(TpError* error) noexcept;
TpError* ToError(const Status& status) noexcept;

// TpRuntime.error_new and TpRuntime.error_free.
[[gnu::format(printf, 2, 3)]] TpError* NewError(TpCode code, const char* format,
                                                ...) noexcept;
void FreeError(TpError* error) noexcept;

}  // namespace tensorplug
