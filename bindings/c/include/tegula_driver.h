/* What a shared library exports to run extern tasks on a device: `tg run --driver LIB`.
 *
 * A driver links against nothing of Tegula's. It defines tg_driver(), and none of its functions may
 * throw or `longjmp`. Each device has one call under way at a time, though not always on one thread;
 * different devices may be opened and called at once. */

#ifndef TEGULA_DRIVER_H
#define TEGULA_DRIVER_H

#include "tegula.h"

// The version of everything in this file. Any change to a layout or a meaning gets a new one.
#define TG_DRIVER_VERSION 1

// Why a function failed, in UTF-8. It starts as zeros.
typedef struct TgDriverMessage {
  char text[256];
} TgDriverMessage;

// A dense, row-major tensor in the host's memory. It is valid until the call returns.
typedef struct TgDriverTensor {
  // A TgElem.
  uint32_t elem;
  // An argument's is only to be read. One that is named like a result has that result's address.
  void *data;
  size_t bytes;
  // `rank` extents, outermost first.
  const size_t *shape;
  size_t rank;
} TgDriverTensor;

// One call of an extern task. The program chooses the types and shapes, so a driver must check them.
typedef struct TgDriverCall {
  // An index into the driver's `tasks`.
  uint32_t task;
  // In the order of the task's declaration.
  const TgDriverTensor *args;
  size_t arg_count;
  const TgDriverTensor *results;
  size_t result_count;
} TgDriverCall;

// `open` and `call` return 0, or anything else to fail.
typedef struct TgDriver {
  // The version that this table keeps to.
  uint32_t version;
  // The name or the kind, in a machine file, of the devices that it drives.
  const char *device;
  // The names of the extern tasks that it runs, and then NULL.
  const char *const *tasks;
  // Opens the device of this name, before its first call. If it fails, it is tried again before the
  // next. It may be NULL, and the handle then is too.
  int (*open)(const char *device, void **handle, TgDriverMessage *message);
  // Writes every result before it returns, and may block until then.
  int (*call)(void *handle, const TgDriverCall *call, TgDriverMessage *message);
  // Is called for each open device before the library is unloaded. It may be NULL.
  void (*close)(void *handle);
} TgDriver;

#ifdef __cplusplus
extern "C" {
#endif

// Gives the driver's table, which lasts as long as the library. `version` is the newest that the runtime
// reads; a driver that has none so old returns NULL.
#ifdef _WIN32
__declspec(dllexport)
#else
__attribute__((visibility("default")))
#endif
const TgDriver *tg_driver(uint32_t version);

#ifdef __cplusplus
}
#endif

#endif /* TEGULA_DRIVER_H */
