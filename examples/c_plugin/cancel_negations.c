/* A pass in plain C, on the ABI alone: neg(neg(x)) becomes x. */
#include <string.h>

#include "tandem/c/api.h"

static const TdmApi* api;

static int IsNegation(const TdmOp* op) { return strcmp(api->op_name(op), "neg") == 0; }

static TdmError* Cancel(TdmOp* outer, TdmOp* inner) {
  TdmError* error = api->value_replace(api->op_result(outer, 0), api->op_operand(inner, 0));
  if (error == NULL) error = api->op_erase(outer);
  if (error == NULL && api->value_use_count(api->op_result(inner, 0)) == 0) error = api->op_erase(inner);
  return error;
}

static TdmError* Run(void* data, TdmPassRun* run) {
  (void)data;
  TdmProgram* program = api->module_program(run->module, TDM_MAIN);
  for (TdmOp *op = api->program_next(program, NULL), *next = NULL; op != NULL; op = next) {
    next = api->program_next(program, op);
    if (!IsNegation(op)) continue;
    TdmOp* inner = api->value_producer(api->op_operand(op, 0));
    TdmError* error = IsNegation(inner) ? Cancel(op, inner) : NULL;
    if (error != NULL) return error;
  }
  return NULL;
}

/* An entry lives as long as the process. Its `size` says which fields this plugin knows. */
static const TdmPass kPass = {
    .size = TDM_END_OF(TdmPass, check),
    .summary = "Cancels double negations.",
    .stage = "forward",
    .numerics = TDM_NUMERICS_EXACT,
    .run = Run,
};

static TdmError* Init(const TdmApi* table, TdmRegistrar* registrar) {
  api = table;
  return api->registry_add(registrar, TDM_INTERFACE_PASS, 1, "example.cancel_negations", &kPass);
}

const TdmPluginDefinition* TandemPlugin(void) {
  static const TdmPluginDefinition definition = {TDM_END_OF(TdmPluginDefinition, init), TDM_ABI_VERSION, Init};
  return &definition;
}
