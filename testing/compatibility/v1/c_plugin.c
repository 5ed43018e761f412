/* Frozen: a C plugin of version 1, with the op v1.twice, its kernel, and a pass that turns it into an add. */
#include <stdint.h>
#include <string.h>

#include "tandem/c/api.h"

static const TdmApi* api;

static TdmError* Infer(void* data, TdmOp* op, TdmTypeSink* results) {
  (void)data;
  if (api->op_operand_count(op) != 1) return api->error_create(TDM_INVALID_ARGUMENT, "version 1 wants one operand");
  results->append(results, api->value_type(api->op_operand(op, 0)));
  return NULL;
}

/* The state is the number of elements. */
static TdmError* Launch(void* state, const TdmLaunch* launch) {
  const float* x = launch->buffers[0];
  float* y = launch->buffers[launch->operand_count];
  for (intptr_t i = 0; i < (intptr_t)state; ++i) y[i] = 2 * x[i];
  return NULL;
}

static TdmError* Prepare(void* data, TdmPrepare* prepare) {
  (void)data;
  const TdmType type = api->value_type(api->op_result(prepare->op, 0));
  if (type.dtype != TDM_F32 || type.rank != 1) return NULL;
  prepare->state = (void*)(intptr_t)type.dims[0];
  prepare->launch = Launch;
  return NULL;
}

static TdmError* ReplaceWithAdd(TdmProgram* program, TdmOp* op) {
  TdmValue* const operands[] = {api->op_operand(op, 0), api->op_operand(op, 0)};
  const TdmAttr none = {.kind = TDM_ATTR_NONE};
  TdmOp* add = NULL;
  TdmError* error = api->cursor_push(program, op, op);
  if (error != NULL) return error;
  error = api->op_create(program, "add", operands, 2, none, NULL, -1, NULL, 0, &add);
  api->cursor_pop(program);
  if (error == NULL) error = api->value_replace(api->op_result(op, 0), api->op_result(add, 0));
  return error != NULL ? error : api->op_erase(op);
}

static TdmError* Run(void* data, TdmPassRun* run) {
  (void)data;
  TdmProgram* program = api->module_program(run->module, TDM_MAIN);
  TdmError* error = NULL;
  for (TdmOp *op = api->program_next(program, NULL), *next = NULL; op != NULL && error == NULL; op = next) {
    next = api->program_next(program, op);
    if (strcmp(api->op_name(op), "v1.twice") == 0) error = ReplaceWithAdd(program, op);
  }
  return error;
}

static const TdmOpDefinition kOp = {.size = TDM_END_OF(TdmOpDefinition, resolve), .summary = "2x.", .infer = Infer};
static const TdmKernel kKernel = {.size = TDM_END_OF(TdmKernel, prepare), .prepare = Prepare};
static const TdmPass kPass = {.size = TDM_END_OF(TdmPass, check), .summary = "x + x.", .stage = "forward", .run = Run};

static TdmError* Init(const TdmApi* table, TdmRegistrar* registrar) {
  api = table;
  TdmError* error = api->registry_add(registrar, TDM_INTERFACE_OP, 1, "v1.twice", &kOp);
  if (error == NULL) error = api->registry_add(registrar, TDM_INTERFACE_KERNEL, 1, "cpu:v1.twice", &kKernel);
  return error != NULL ? error : api->registry_add(registrar, TDM_INTERFACE_PASS, 1, "v1.twice_to_add", &kPass);
}

const TdmPluginDefinition* TandemPlugin(void) {
  static const TdmPluginDefinition definition = {TDM_END_OF(TdmPluginDefinition, init), TDM_ABI_VERSION, Init};
  return &definition;
}
