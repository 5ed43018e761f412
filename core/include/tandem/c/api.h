/* The core's function table. A plugin is handed it; a program that embeds Tandem gets it from libtandem.so.
 * A module, with everything in it, and an executor are each for one thread at a time. */
#ifndef TANDEM_C_API_H_
#define TANDEM_C_API_H_

#include "tandem/c/base.h"
#include "tandem/c/compiler.h"
#include "tandem/c/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

enum { TDM_STARTUP, TDM_MAIN };
enum { TDM_FORMAT_TEXT, TDM_FORMAT_BINARY };
/* A positive level N is glog's VLOG(N). */
enum { TDM_LOG_ERROR = -2, TDM_LOG_WARNING = -1, TDM_LOG_INFO = 0 };

/* Takes log messages in place of glog. */
typedef struct TdmLogSink {
  void* data;
  void (*log)(void* data, int32_t level, const char* message);
} TdmLogSink;

typedef struct TdmApi {
  size_t size;

  TdmError* (*error_create)(int32_t code, const char* message);
  int32_t (*error_code)(const TdmError* error);
  const char* (*error_message)(const TdmError* error);
  void (*error_destroy)(TdmError* error);

  int32_t (*log_enabled)(int32_t level);
  void (*log)(int32_t level, const char* file, int32_t line, const char* message);

  /* `entry` must live as long as the process. It becomes visible only if the plugin's init succeeds. */
  TdmError* (*registry_add)(TdmRegistrar* registrar, const char* interface, int32_t version, const char* name,
                            const void* entry);
  /* NULL if there is none. */
  const void* (*registry_find)(const char* interface, int32_t version, const char* name);
  /* Fails with the nearest names if there is none. */
  TdmError* (*registry_get)(const char* interface, int32_t version, const char* name, const void** entry);
  /* A list of dictionaries (`interface`, `version`, `name`, `file`), in the order of registration. */
  TdmError* (*registry_list)(TdmAttr* entries);
  /* Loading a file again does nothing. */
  TdmError* (*plugin_load)(const char* path);
  /* Loads the plugins that were installed with the core, then those in the folders of TANDEM_PLUGIN_PATH. */
  TdmError* (*plugin_load_standard)(void);
  /* The plugins in a subfolder NAME of those folders wait until a device, communicator or importer called NAME is
   * looked up. This gives a dictionary from each such name to a list of its files. */
  TdmError* (*plugin_list_on_demand)(TdmAttr* files);
  /* Reads "key=value,..." into a dictionary with a value for each of `options`. `subject` names them in errors. */
  TdmError* (*options_parse)(const char* subject, const TdmOption* options, int32_t count, const char* text,
                             TdmAttr* values);

  /* Of kind TDM_ATTR_NONE if absent. */
  TdmAttr (*attrs_get)(const TdmAttrs* attrs, const char* name);
  /* A value of kind TDM_ATTR_NONE removes the name. */
  TdmError* (*attrs_set)(TdmAttrs* attrs, const char* name, TdmAttr value);
  int32_t (*attrs_count)(const TdmAttrs* attrs);
  TdmNamedAttr (*attrs_at)(const TdmAttrs* attrs, int32_t index);

  /* A new module has one reference, which is the caller's. Handles into a module last as long as it does. */
  TdmModule* (*module_create)(void);
  TdmOwner* (*module_owner)(TdmModule* module);
  TdmError* (*module_clone)(const TdmModule* module, TdmModule** clone);
  /* Reads either format, and verifies the result. */
  TdmError* (*module_parse)(const char* bytes, size_t count, const char* source_name, TdmModule** module);
  TdmError* (*module_print)(const TdmModule* module, int32_t format, TdmAttr* bytes);
  TdmError* (*module_verify)(TdmModule* module);
  /* Takes a copy of `module` through the stages that it has not reached. tandem/compile.h describes the options and
   * the report, which is written on failure too. `observer` may be NULL. */
  TdmError* (*module_compile)(const TdmModule* module, TdmAttr options, const TdmPassObserver* observer,
                              TdmModule** compiled, TdmAttr* report);
  /* Settles which passes module_compile would run with these options, and in what order. */
  TdmError* (*passes_solve)(TdmAttr options, TdmAttr* solution);
  /* Lists the names of the passes that are recommended for the options' device and can join the options' passes. */
  TdmError* (*passes_recommend)(TdmAttr options, TdmAttr* names);
  TdmAttrs* (*module_attrs)(TdmModule* module);
  TdmProgram* (*module_program)(TdmModule* module, int32_t which);

  /* A variable is a value with no producer, which is never an operand: programs `read` and `assign` it by name. */
  TdmError* (*variable_add)(TdmModule* module, const char* name, TdmType type, TdmValue** variable);
  TdmValue* (*variable_find)(TdmModule* module, const char* name);
  void (*variable_erase)(TdmModule* module, const char* name);
  /* In the order of declaration. NULL starts the walk and ends it. */
  TdmValue* (*variable_next)(TdmModule* module, TdmValue* previous);

  TdmModule* (*program_module)(TdmProgram* program);
  /* In program order. NULL starts the walk and ends it. */
  TdmOp* (*program_next)(TdmProgram* program, TdmOp* previous);
  TdmValue* (*program_find_value)(TdmProgram* program, const char* name);
  /* New ops go in at the cursor and take its attributes. A pushed cursor sits before `before` (NULL: at the end) and
   * starts with the `loc`, `scope`, `role`, `forward`, `device` and `stream` of `origin` (NULL: with the attributes of
   * the cursor that it covers). */
  TdmError* (*cursor_push)(TdmProgram* program, TdmOp* before, TdmOp* origin);
  void (*cursor_pop)(TdmProgram* program);
  TdmOp* (*cursor_position)(TdmProgram* program);
  TdmAttrs* (*cursor_attrs)(TdmProgram* program);
  /* Calls `observer` (NULL: nothing) with each new op. Its error becomes op_create's, and the op is erased. */
  void (*program_observe)(TdmProgram* program, TdmError* (*observer)(void* data, TdmOp* op), void* data);

  /* With a negative `result_count` the op's type rule gives the result types. `attrs` is a dictionary, or none.
   * `file` (may be NULL) and `line` become the op's `loc`, unless the cursor or `attrs` has one. */
  TdmError* (*op_create)(TdmProgram* program, const char* name, TdmValue* const* operands, int32_t operand_count,
                         TdmAttr attrs, const TdmType* result_types, int32_t result_count, const char* file,
                         int32_t line, TdmOp** op);
  /* Fails if a result is still used. The handle stays valid, but the op is in no program's list. */
  TdmError* (*op_erase)(TdmOp* op);
  int32_t (*op_is_erased)(const TdmOp* op);
  TdmError* (*op_move_before)(TdmOp* op, TdmOp* before);
  const char* (*op_name)(const TdmOp* op);
  uint32_t (*op_flags)(const TdmOp* op);
  TdmProgram* (*op_program)(const TdmOp* op);
  TdmAttrs* (*op_attrs)(TdmOp* op);
  int32_t (*op_operand_count)(const TdmOp* op);
  int32_t (*op_result_count)(const TdmOp* op);
  /* NULL if `index` is out of range. */
  TdmValue* (*op_operand)(const TdmOp* op, int32_t index);
  TdmValue* (*op_result)(const TdmOp* op, int32_t index);
  TdmError* (*op_set_operand)(TdmOp* op, int32_t index, TdmValue* value);
  /* Whether a kernel accepts the op where it is placed, in a run on `device`. */
  TdmError* (*op_has_kernel)(TdmOp* op, const char* device, int32_t* found);

  TdmType (*value_type)(const TdmValue* value);
  TdmError* (*value_set_type)(TdmValue* value, TdmType type);
  /* A value's name is its identity, and unique in its program. Unnamed values have numbers. */
  const char* (*value_name)(const TdmValue* value);
  /* "" gives the value a fresh number. */
  TdmError* (*value_set_name)(TdmValue* value, const char* name);
  TdmAttrs* (*value_attrs)(TdmValue* value);
  TdmOp* (*value_producer)(const TdmValue* value);
  /* One use for each operand that is this value, in no particular but a repeatable order. */
  int32_t (*value_use_count)(const TdmValue* value);
  TdmOp* (*value_user)(const TdmValue* value, int32_t index);
  /* Claims that the two are equal, and moves all uses but those by `replacement`'s own producer. An unnamed
   * replacement that is younger than `value` takes over its name, and the attributes that it lacks. */
  TdmError* (*value_replace)(TdmValue* value, TdmValue* replacement);

  TdmScope* (*scope_create)(void);
  void (*scope_destroy)(TdmScope* scope);
  TdmError* (*scope_names)(const TdmScope* scope, TdmAttr* names);
  /* Both copy the tensor. */
  TdmError* (*scope_get)(const TdmScope* scope, const char* name, TdmAttr* tensor);
  TdmError* (*scope_set)(TdmScope* scope, const char* name, TdmAttr tensor);

  /* tandem/executor.h describes the options, the statistics and the profile. */
  TdmError* (*executor_create)(TdmAttr options, TdmExecutor** executor);
  void (*executor_destroy)(TdmExecutor* executor);
  TdmScope* (*executor_scope)(TdmExecutor* executor);
  /* `module` and `scope` may be NULL. `feeds` and `results` are dictionaries of tensors. `fetches` is a list of names,
   * or none for the program's outputs. */
  TdmError* (*executor_run)(TdmExecutor* executor, const TdmModule* module, int32_t which, TdmScope* scope,
                            TdmAttr feeds, TdmAttr fetches, TdmAttr* results);
  TdmError* (*executor_statistics)(const TdmExecutor* executor, TdmAttr* statistics);
  TdmError* (*executor_take_profile)(TdmExecutor* executor, TdmAttr* events);

  /* Sends what the calling thread logs to `sink`, or to glog again if that is NULL. Returns the earlier sink. */
  const TdmLogSink* (*log_redirect)(const TdmLogSink* sink);
  /* The folder in which plugin_load_standard found the standard plugins, or "" if it found none. */
  TdmError* (*plugin_folder)(TdmAttr* path);
  /* Plans the main program for a device that need not be present. tandem/explain.h describes the explanation. */
  TdmError* (*module_explain)(const TdmModule* module, TdmAttr options, TdmModule** planned, TdmAttr* explanation);
} TdmApi;

typedef struct TdmPluginDefinition {
  size_t size;
  int32_t abi_version;
  TdmError* (*init)(const TdmApi* api, TdmRegistrar* registrar);
} TdmPluginDefinition;

#define TDM_EXPORT __attribute__((visibility("default")))

/* The one symbol that a plugin exports. */
TDM_EXPORT const TdmPluginDefinition* TandemPlugin(void);

/* The one symbol that libtandem.so exports. NULL if it does not speak that version. */
TDM_EXPORT const TdmApi* TandemGetApi(int32_t abi_version);

#ifdef __cplusplus
}
#endif

#endif /* TANDEM_C_API_H_ */
