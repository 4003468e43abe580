// A library's client and its chips. Like the library they last as long as the
// process, since a TPU runtime cannot be relied on to start twice.

#ifndef TENSORPLUG_PLUGINS_TPU_CLIENT_H_
#define TENSORPLUG_PLUGINS_TPU_CLIENT_H_

#include <deque>
#include <string>

#include "plugins/tpu/compiler.h"
#include "plugins/tpu/library.h"
#include "plugins/tpu/options.h"
#include "plugins/tpu/work.h"

namespace tp::tpu {

class Client;

// One PJRT device. Specs that differ only in precision share it.
struct Chip {
  Chip(Client& client, pjrt::Device* device);

  Client& client;
  const Library& library;
  pjrt::Device* const device;
  pjrt::Memory* const memory;
  int id;
  std::string kind;
  Backlog backlog;
};

class Client {
 public:
  // The one client with these options. Like Library::Load, it is only for the
  // hooks that open and count devices, which run one at a time.
  static Client& Of(const Library& library, ClientOptions options = {});

  const Library& library;
  pjrt::Client* const handle;
  const std::string platform;  // "tpu", "cpu", "cuda" and so on.
  std::deque<Chip> chips;
  Compiler compiler;

 private:
  Client(const Library& library, const ClientOptions& options);

  std::deque<Chip> FindChips();
  std::string Fingerprint(const ClientOptions& options) const;
};

}  // namespace tp::tpu

#endif  // TENSORPLUG_PLUGINS_TPU_CLIENT_H_
