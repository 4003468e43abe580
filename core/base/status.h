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

[[gnu::cold]] Status FormatStatus(TpCode code, fmt::string_view format,
                                  fmt::format_args args);

template <typename... Args>
Status Fail(TpCode code, fmt::format_string<const Args&...> format,
            const Args&... args) {
  return FormatStatus(code, format, fmt::make_format_args(args...));
}

template <typename... Args>
Status Invalid(fmt::format_string<const Args&...> format, const Args&... args) {
  return Fail(TP_INVALID_ARGUMENT, format, args...);
}

// What a hook that declined, or is absent, comes to.
Status Declined();
inline bool IsDeclined(const Status& status) {
  return !status.ok() && status.raw_code() == TP_DECLINED;
}

// The same code, with the message "`subject`: message". OK stays OK.
Status Prefixed(std::string_view subject, const Status& status);

// Frees `error`.
Status ToStatus(TpError* error);
TpError* ToError(const Status& status) noexcept;

// TpRuntime.error_new and TpRuntime.error_free.
[[gnu::format(printf, 2, 3)]] TpError* NewError(TpCode code, const char* format,
                                                ...) noexcept;
void FreeError(TpError* error) noexcept;

}  // namespace tensorplug

#endif  // TENSORPLUG_CORE_BASE_STATUS_H_
