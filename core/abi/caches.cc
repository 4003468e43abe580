// The C functions of the cache behind a front end's `jit`.

#include "core/abi/noted.h"
#include "core/program/function.h"

// Opaque in the ABI.
struct TpCache : tensorplug::SignatureCache {
  using SignatureCache::SignatureCache;

  // Set once a tape has had to see the ops of one of its functions. It lasts,
  // since training replaces a captured tensor that a tape has tracked.
  std::atomic<bool> runs_body = false;
};

namespace tensorplug {
namespace {

struct Entry {
  Ref<TpFunction> function;
  intptr_t note;
  bool taped;  // It was traced for a call under a tape.
};

// Finds the entry for a call, or else leaves in `key` where it belongs. One
// signature may have several: for variables that are replicated or not, and for
// calls under a tape, which may watch a tensor that has replaced a captured
// one.
StatusOr<std::shared_ptr<Entry>> Find(const Context& context, TpCache* cache,
                                      TpInts words, TpTensors given,
                                      CacheKey& key) {
  if (words.size > 0) TP_REQUIRE(words.data);
  TP_ASSIGN_OR_RETURN(const Args args, OnDevices(given));
  key.Add(Ints(words.data, words.size));
  key.Add(std::ssize(args));
  for (const TpTensor* arg : args) key.AddTypeOf(*arg);
  for (;; key.Add(0)) {
    std::shared_ptr<Entry> entry = cache->Find<Entry>(key).value_or(nullptr);
    if (entry == nullptr) return entry;
    const bool stale = context.recording != nullptr && !entry->taped &&
                       entry->function->captures;
    if (!stale && entry->function->Accepts(args)) return entry;
  }
}

Status CacheNew(size_t capacity, TpCache** cache) {
  TP_REQUIRE(cache);
  if (capacity == 0) return Invalid("cache_new: the capacity must not be 0");
  *cache = new TpCache(capacity);
  return OkStatus();
}

Status CacheFind(const TpContext* given, TpCache* cache, TpInts words,
                 TpTensors args, TpLookup* found) {
  TP_REQUIRE(cache);
  TP_REQUIRE(found);
  const Context context(given, kRecorded);
  const Recorders recorders(context);
  const bool recorded = context.recording != nullptr;
  *found = {.run_body = recorders.tracer() != nullptr};
  if (found->run_body) return OkStatus();
  CacheKey key;
  TP_ASSIGN_OR_RETURN(const auto entry, Find(context, cache, words, args, key));
  if (entry == nullptr) return OkStatus();
  if (recorded &&
      (cache->runs_body || entry->function->RunsOpByOp(recorders))) {
    cache->runs_body = found->run_body = true;
    if (!entry->function->guards_body) return OkStatus();
  }
  found->function = Ref(entry->function).release();
  found->note = entry->note;
  return OkStatus();
}

Status CacheAdd(const TpContext* given, TpCache* cache, TpInts words,
                TpTensors args, TpFunction* function, intptr_t note,
                intptr_t* dropped) {
  TP_REQUIRE(cache);
  TP_REQUIRE(function);
  TP_REQUIRE(dropped);
  const Context context(given, kRecorded);
  CacheKey key;
  TP_RETURN_IF_ERROR(Find(context, cache, words, args, key).status());
  const auto gone = std::static_pointer_cast<Entry>(cache->Insert(
      key, std::make_shared<Entry>(
               Entry{Ref(function), note, context.recording != nullptr})));
  *dropped = gone != nullptr ? gone->note : 0;
  return OkStatus();
}

Status FunctionRunBody(const TpContext* given, TpFunction* function,
                       TpError* (*body)(void*), void* argument) {
  TP_REQUIRE(function);
  TP_REQUIRE(body);
  return function->RunBody(Context(given), [&] {
    TpError* error = body(argument);
    if (error == nullptr) return OkStatus();
    if (error->code == TP_DECLINED) error->code = TP_UNKNOWN;
    return ToStatus(error);
  });
}

}  // namespace

void AddCacheFunctions(TpRuntime& table) {
  table.cache_new = Guarded<CacheNew>;
  table.cache_find = Guarded<CacheFind>;
  table.cache_add = Guarded<CacheAdd>;
  table.cache_free = [](TpCache* cache) { delete cache; };
  table.function_run_body = Noted<FunctionRunBody, TpFunction*>;
}

}  // namespace tensorplug
