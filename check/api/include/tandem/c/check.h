/* The checker's function table, from libtandem_check.so. docs/library.md shows it in use.
 *
 * A request, a result and an event are dictionaries with the fields of the structs in tandem/check_messages.h, those of
 * their base classes included. An enumerator is its number. A field that a request lacks has its default. */
#ifndef TANDEM_C_CHECK_H_
#define TANDEM_C_CHECK_H_

#include "tandem/c/api.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Both functions are called on the caller's own thread, and either may be NULL. */
typedef struct TdmCheckCallbacks {
  size_t size;
  void* data;
  void (*on_event)(void* data, TdmAttr event);
  /* It is asked several times a second. Once it gives 1, the workers are ended and the call fails as TDM_CANCELLED. */
  int32_t (*is_cancelled)(void* data);
} TdmCheckCallbacks;

/* Load the standard plugins first, with TdmApi's plugin_load_standard. Any number of threads may call these functions
 * at once, and `callbacks` may be NULL. */
typedef struct TdmCheckApi {
  size_t size;
  /* These two take a Request, and give a CheckResult. */
  TdmError* (*check)(TdmAttr request, const TdmCheckCallbacks* callbacks, TdmAttr* result);
  TdmError* (*fuzz)(TdmAttr request, const TdmCheckCallbacks* callbacks, TdmAttr* result);
  /* It takes RunOptions, and gives a RunResult. */
  TdmError* (*run)(TdmAttr options, const TdmCheckCallbacks* callbacks, TdmAttr* result);
  /* It takes LaunchOptions, and gives a CheckResult. Unless the options name a device, the folder's is used. */
  TdmError* (*replay)(const char* folder, TdmAttr options, const TdmCheckCallbacks* callbacks, TdmAttr* result);
  /* It takes a Request and a CheckResult, which the caller may have amended, and runs nothing. It gives a dictionary:
   * `text` is what the command prints for that result, and `html` is its report. */
  TdmError* (*describe)(TdmAttr request, TdmAttr result, TdmAttr* description);
} TdmCheckApi;

/* The one symbol that libtandem_check.so exports. It gives NULL if the library does not speak that version. */
TDM_EXPORT const TdmCheckApi* TandemGetCheckApi(int32_t abi_version);

#ifdef __cplusplus
}
#endif

#endif /* TANDEM_C_CHECK_H_ */
