/* A plugin in plain C, built once for each way in which loading can go wrong. */
#include "tandem/c/api.h"

#ifndef NOT_A_PLUGIN
#ifndef ABI_VERSION
#define ABI_VERSION TDM_ABI_VERSION
#endif

static const TdmStage kStage = {TDM_END_OF(TdmStage, after), "global"};

static TdmError* Init(const TdmApi* api, TdmRegistrar* registrar) {
  TdmError* error = api->registry_add(registrar, TDM_INTERFACE_STAGE, 1, "test.from_c", &kStage);
  if (error != NULL) return error;
#if defined(FAILS_INIT)
  return api->error_create(TDM_UNAVAILABLE, "no licence server");
#elif defined(TAKEN_NAME)
  return api->registry_add(registrar, TDM_INTERFACE_STAGE, 1, "test.late", &kStage);
#elif defined(SHORT_STRUCT)
  return api->registry_add(registrar, TDM_INTERFACE_PASS, 1, "test.short", &kStage);
#else
  return NULL;
#endif
}

const TdmPluginDefinition* TandemPlugin(void) {
  static const TdmPluginDefinition definition = {TDM_END_OF(TdmPluginDefinition, init), ABI_VERSION, Init};
  return &definition;
}
#endif
