// A library's client and its chips. Like the library they last as long as the
// process, since a TPU runtime cannot be relied on to start twice.

#pragma once

#include <deque>
#include <string>

#include "plugins/tpu/client/chip.h"
#include "plugins/tpu/client/compiler.h"
#include "plugins/tpu/client/growth.h"
#include "plugins/tpu/client/library.h"
#include "plugins/tpu/client/options.h"

namespace tp::tpu {

class Client {
 public:
  // The one client with these options. Like Library::Load, it is only for the
  // hooks that open and count devices, which run one at a time.
  static Client& Of(const Library& library, ClientOptions options = {});

  // Throws unless there is one at `ordinal`.
  Chip& ChipAt(int32_t ordinal);

  const Library& library;
  pjrt::Client* const handle;
  const std::string platform;  // "tpu", "cpu", "cuda" and so on.
  std::deque<Chip> chips;
  Compiler compiler;
  Growth growth;

 private:
  Client(const Library& library, const ClientOptions& options);

  std::deque<Chip> FindChips();
  std::string Fingerprint(const ClientOptions& options) const;
};

}  // namespace tp::tpu
