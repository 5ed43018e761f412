/* The values that cross Tandem's C ABI.
 *
 * Rules for the whole ABI:
 *  - A struct that starts with `size` may grow at its end. The writer sets `size` to the end of the last field that it
 *    knows (TDM_END_OF), and the reader checks it before touching a field that the first release lacked. Structs
 *    without `size` never change.
 *  - A function that can fail returns a TdmError*, which is NULL on success and otherwise belongs to the caller.
 *  - Arguments are borrowed for the call. A TdmAttr written through an out pointer belongs to the caller; one that is
 *    returned is borrowed until its holder changes.
 *  - Strings are UTF-8 and end in NUL. No exception may cross. */
#ifndef TANDEM_C_BASE_H_
#define TANDEM_C_BASE_H_

#include <dlpack/dlpack.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define TDM_ABI_VERSION 1
#define TDM_MAX_RANK 16
#define TDM_UNKNOWN_DIM (-1)
#define TDM_END_OF(type, field) (offsetof(type, field) + sizeof(((type*)0)->field))

typedef struct TdmError TdmError;
typedef struct TdmModule TdmModule;
typedef struct TdmProgram TdmProgram;
typedef struct TdmOp TdmOp;
typedef struct TdmValue TdmValue;
/* The attributes of a module, op, value or variable. */
typedef struct TdmAttrs TdmAttrs;
typedef struct TdmScope TdmScope;
typedef struct TdmExecutor TdmExecutor;
typedef struct TdmRegistrar TdmRegistrar;

/* Numbered as the canonical gRPC status codes are. */
enum {
  TDM_CANCELLED = 1,
  TDM_INVALID_ARGUMENT = 3,
  TDM_DEADLINE_EXCEEDED = 4,
  TDM_NOT_FOUND = 5,
  TDM_ALREADY_EXISTS = 6,
  TDM_RESOURCE_EXHAUSTED = 8,
  TDM_FAILED_PRECONDITION = 9,
  TDM_ABORTED = 10,
  TDM_UNIMPLEMENTED = 12,
  TDM_INTERNAL = 13,
  TDM_UNAVAILABLE = 14
};

enum { TDM_BOOL, TDM_I8, TDM_U8, TDM_I16, TDM_I32, TDM_U32, TDM_I64, TDM_U64, TDM_F16, TDM_BF16, TDM_F32, TDM_F64 };

typedef struct TdmType {
  int32_t dtype;
  int32_t rank;
  const int64_t* dims;
} TdmType;

/* A thread-safe reference count on immutable memory, which lets both sides keep a value without copying it. */
typedef struct TdmOwner {
  void (*retain)(struct TdmOwner* self);
  void (*release)(struct TdmOwner* self);
} TdmOwner;

enum {
  TDM_ATTR_NONE,
  TDM_ATTR_BOOL,     /* integer: 0 or 1 */
  TDM_ATTR_INT,      /* integer */
  TDM_ATTR_FLOAT,    /* real */
  TDM_ATTR_STRING,   /* string: `count` bytes, then a NUL */
  TDM_ATTR_LIST,     /* items: `count` of them */
  TDM_ATTR_DICT,     /* entries: `count` of them, with distinct names */
  TDM_ATTR_TENSOR,   /* tensor: dense, row-major and in host memory */
  TDM_ATTR_SHARDING, /* items: the mesh's name, a list of axis names per dimension, the partial axes, the reduction */
  TDM_ATTR_PROGRAM   /* module: its main program is the body; it must not change any more */
};

/* One tagged value. It serves as an attribute in the IR, and as options, feeds and reports in calls. */
typedef struct TdmAttr {
  int32_t kind;
  int64_t count;
  union {
    int64_t integer;
    double real;
    const char* string;
    const struct TdmAttr* items;
    const struct TdmNamedAttr* entries;
    const DLTensor* tensor;
    TdmModule* module;
  } as;
  /* Keeps everything under `as` alive. If NULL, whoever wants to keep the value copies it. */
  TdmOwner* owner;
} TdmAttr;

typedef struct TdmNamedAttr {
  const char* name;
  TdmAttr value;
} TdmNamedAttr;

#ifdef __cplusplus
}
#endif

#endif /* TANDEM_C_BASE_H_ */
