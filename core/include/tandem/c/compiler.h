/* What a plugin registers to extend the compiler. Each struct is an entry in the registry, at version 1 of the
 * interface named above it. `data` is handed back to the struct's functions. */
#ifndef TANDEM_C_COMPILER_H_
#define TANDEM_C_COMPILER_H_

#include "tandem/c/base.h"
#include "tandem/c/runtime.h"

#ifdef __cplusplus
extern "C" {
#endif

enum {
  /* Talks to the other ranks of the group in its `ring_id` attribute. Never dropped, merged or reordered unasked. */
  TDM_OP_COMMUNICATES = 1,
  /* Must run even if nothing uses its results. */
  TDM_OP_HAS_EFFECT = 2,
  /* Each element of a result depends only on the operands' elements at that position, after broadcasting. */
  TDM_OP_ELEMENTWISE = 4
};

/* Receives the types of an op's results, in order. */
typedef struct TdmTypeSink {
  void (*append)(struct TdmTypeSink* self, TdmType type);
} TdmTypeSink;

#define TDM_INTERFACE_OP "op"
typedef struct TdmOpDefinition {
  size_t size;
  void* data;
  const char* summary;
  uint32_t flags;
  /* Checks the operands and attributes, and gives the result types. `op` may have no results yet. */
  TdmError* (*infer)(void* data, TdmOp* op, TdmTypeSink* results);
  /* Optional, for an op whose `infer` leaves a dimension unknown although its operands have none. Runs on the host,
   * after all earlier ops, and gives the true types; the kernel is then prepared for those. `operands` is a list of
   * tensors. `communicator` is NULL unless the op communicates. */
  TdmError* (*resolve)(void* data, TdmOp* op, TdmAttr operands, const TdmConnection* communicator,
                       TdmTypeSink* results);
} TdmOpDefinition;

/* Named after its op. */
#define TDM_INTERFACE_GRADIENT "gradient"
typedef struct TdmGradient {
  size_t size;
  void* data;
  /* Builds ops at the cursor. A NULL gradient, in or out, stands for zeros. `needed` has a flag per operand. */
  TdmError* (*build)(void* data, TdmOp* op, TdmValue* const* result_gradients, const uint8_t* needed,
                     TdmValue** operand_gradients);
} TdmGradient;

/* Named after its op. */
#define TDM_INTERFACE_DECOMPOSITION "decomposition"
typedef struct TdmDecomposition {
  size_t size;
  void* data;
  /* Builds simpler ops at the cursor, and gives a replacement for each result. */
  TdmError* (*build)(void* data, TdmOp* op, TdmValue** results);
} TdmDecomposition;

/* Named after its op. */
#define TDM_INTERFACE_SHARDING_RULE "sharding_rule"
typedef struct TdmShardingRule {
  size_t size;
  void* data;
  /* Gives the rule as a dictionary, laid out as tandem/sharding_rule.h says. */
  TdmError* (*describe)(void* data, TdmOp* op, TdmAttr* rule);
} TdmShardingRule;

/* An option of a pass or model. Its default fixes its type: bool, int, float or string. */
typedef struct TdmOption {
  const char* name;
  const char* help;
  TdmAttr default_value;
} TdmOption;

enum { TDM_NUMERICS_EXACT, TDM_NUMERICS_REASSOCIATES, TDM_NUMERICS_LOWERS_PRECISION, TDM_NUMERICS_APPROXIMATES };

typedef struct TdmPassRun {
  size_t size;
  TdmModule* module;
  /* A dictionary with a value for every declared option. */
  TdmAttr options;
  /* A dictionary: the names of the `device` and the `communicator` that the module is compiled for. */
  TdmAttr target;
  /* Starts as the pass's declared numerics. The pass corrects it for this application. */
  int32_t numerics;
  /* Lasts for the whole compilation, and carries results from one pass to later ones. */
  TdmAttrs* context;
  /* A list of the names of the passes that have run, in order. */
  TdmAttr applied;
  /* Starts as the pass's declared approximation. The pass corrects it for this application. */
  double approximation;
} TdmPassRun;

/* A fusion pass hides ops from the other kinds, so it must follow those in its stage. */
enum { TDM_PASS_COMPUTATION, TDM_PASS_COMMUNICATION, TDM_PASS_PARALLEL, TDM_PASS_FUSION };

#define TDM_INTERFACE_PASS "pass"
typedef struct TdmPass {
  size_t size;
  void* data;
  const char* summary;
  const char* stage;
  /* Within a stage, lower runs earlier; passes of equal order run as they were listed. */
  int32_t order;
  /* Non-zero for a pass that is part of every compilation. */
  int32_t required;
  int32_t numerics;
  int32_t option_count;
  const TdmOption* options;
  TdmError* (*run)(void* data, TdmPassRun* run);
  int32_t kind;
  /* Each list ends in NULL, and may itself be NULL. The first three name passes, and bind only where both are asked
   * for. The last names the devices, or kernel targets, whose recommended pipeline has this pass. */
  const char* const* after;
  const char* const* before;
  const char* const* excludes;
  const char* const* recommended_for;
  /* Optional. Called before any pass runs; its error says why this one cannot. The arguments are as in TdmPassRun. */
  TdmError* (*check)(void* data, TdmAttr options, TdmAttr target);
  /* With TDM_NUMERICS_APPROXIMATES, the share of its norm by which each output and gradient may be off. */
  double approximation;
} TdmPass;

/* Watches a compilation. Either function may be NULL, and neither may change the module. `report` is a dictionary that
 * tandem/compile.h describes. */
typedef struct TdmPassObserver {
  size_t size;
  void* data;
  TdmError* (*before)(void* data, TdmAttr report, TdmModule* module);
  TdmError* (*after)(void* data, TdmAttr report, TdmModule* module);
} TdmPassObserver;

/* Adds a stage, named as the entry is, to the pipeline. */
#define TDM_INTERFACE_STAGE "stage"
typedef struct TdmStage {
  size_t size;
  const char* after;
} TdmStage;

#define TDM_INTERFACE_MODEL "model"
typedef struct TdmModel {
  size_t size;
  void* data;
  const char* summary;
  int32_t option_count;
  const TdmOption* options;
  /* Fills `module`, which already has the run's mesh and its `seed`, `rank` and `world_size` attributes. */
  TdmError* (*build)(void* data, TdmAttr options, TdmModule* module);
  /* Gives the whole batch of a step as a dictionary of tensors. Equal arguments give equal batches. */
  TdmError* (*batch)(void* data, TdmAttr options, int64_t seed, int64_t step, TdmAttr* feeds);
} TdmModel;

/* Named after the extension of the files that it reads, such as "onnx". */
#define TDM_INTERFACE_IMPORTER "importer"
typedef struct TdmImporter {
  size_t size;
  void* data;
  const char* summary;
  /* Fills `module`. `options` is a dictionary. */
  TdmError* (*read)(void* data, const char* path, TdmAttr options, TdmModule* module);
  /* Optional. The same for a model in memory, which is borrowed for the call. `source_name` stands for the path in
   * messages, and names no file. */
  TdmError* (*read_bytes)(void* data, const char* bytes, size_t byte_count, const char* source_name, TdmAttr options,
                          TdmModule* module);
} TdmImporter;

#ifdef __cplusplus
}
#endif

#endif /* TANDEM_C_COMPILER_H_ */
