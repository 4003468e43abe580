// Text for reports. What comes from a plugin may hold any bytes.

#ifndef TENSORPLUG_TESTS_CONFORMANCE_TEXT_H_
#define TENSORPLUG_TESTS_CONFORMANCE_TEXT_H_

#include <string>
#include <string_view>

namespace tp::conformance {

bool IsUtf8(std::string_view text);

// Spells out as \xNN the bytes that a terminal or an XML parser would not take
// for text.
std::string Printable(std::string_view text);

}  // namespace tp::conformance

#endif  // TENSORPLUG_TESTS_CONFORMANCE_TEXT_H_
