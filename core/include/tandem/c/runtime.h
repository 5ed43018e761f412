/* What a plugin registers to extend the runtime: kernels, devices and communicators. */
#ifndef TANDEM_C_RUNTIME_H_
#define TANDEM_C_RUNTIME_H_

#include "tandem/c/base.h"

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Communicators ---- */

enum {
  TDM_ALL_REDUCE,     /* count elements in and out */
  TDM_ALL_GATHER,     /* count in; count per member out, in group order */
  TDM_REDUCE_SCATTER, /* count per member in; count out */
  TDM_BROADCAST,      /* the root's source reaches every destination, its own too */
  TDM_REDUCE,         /* only the root's destination is written */
  TDM_ALL_TO_ALL,     /* count per member in and out */
  TDM_BARRIER,        /* no transfers */
  TDM_EXCHANGE        /* sends (a source) and receives (a destination) that make progress together */
};

enum { TDM_SUM, TDM_MAX, TDM_MIN, TDM_PRODUCT, TDM_MEAN };

/* One tensor of a collective. Source and destination are either equal or disjoint. */
typedef struct TdmTransfer {
  const void* source;
  void* destination;
  int64_t count;
  int32_t dtype;
  /* For an exchange: the other side, as an index into the group, and whether this side sends. */
  int32_t peer;
  int32_t sends;
} TdmTransfer;

typedef struct TdmCollective {
  size_t size;
  int32_t kind;
  int32_t reduction;
  /* The members, as ranks of the world. */
  const int32_t* group;
  int32_t group_size;
  /* An index into the group. */
  int32_t root;
  const TdmTransfer* transfers;
  int32_t transfer_count;
  /* Names the op in messages that other ranks print. */
  const char* label;
} TdmCollective;

enum {
  /* An element's sum does not depend on where in a buffer, or in which call, the element is. */
  TDM_COMMUNICATOR_FIXED_SUM_ORDER = 1,
  /* Given a stream, it takes a GPU's memory and only queues the call. Others take the host's memory alone. */
  TDM_COMMUNICATOR_QUEUES_ON_GPU = 2,
  /* Its ranks must share memory, so they cannot be on several hosts. */
  TDM_COMMUNICATOR_ONE_HOST = 4,
  /* It joins the processes that an MPI launcher started. Each of those can join once, so none can be replaced. */
  TDM_COMMUNICATOR_NEEDS_MPI_LAUNCH = 8
};

#define TDM_INTERFACE_COMMUNICATOR "communicator"
typedef struct TdmCommunicator {
  size_t size;
  const char* summary;
  uint32_t flags;
  /* `options` is a dictionary: `rank`, `world_size`, `rendezvous` (an empty folder that only this job's ranks share;
   * may be "" for one rank), `timeout` (seconds for any one wait; 0 for no limit) and `device_index`. */
  TdmError* (*open)(TdmAttr options, void** self);
  void (*close)(void* self);
  /* Calls come one at a time, though not always from one thread. `stream` is TdmLaunch's if the memory is a GPU's, and
   * otherwise NULL; the call is then complete when it returns. */
  TdmError* (*run)(void* self, const TdmCollective* collective, void* stream);
} TdmCommunicator;

/* An open communicator. */
typedef struct TdmConnection {
  const TdmCommunicator* communicator;
  void* self;
} TdmConnection;

/* ---- Kernels ---- */

typedef struct TdmThreadPool {
  size_t size;
  void* self;
  int32_t thread_count;
  /* Calls `body` once for each task and returns when all are done. `thread` is below thread_count, and distinct among
   * the calls of one `run` that overlap. Any thread may call this, also from inside a body. */
  void (*run)(void* self, int64_t task_count, void (*body)(void* closure, int64_t task, int32_t thread), void* closure);
} TdmThreadPool;

typedef struct TdmLaunch {
  size_t size;
  /* The operands, then the results. */
  void* const* buffers;
  int32_t operand_count;
  int32_t result_count;
  void* workspace;
  /* What the device tells its kernels of the stream: on "cuda" a StreamContext, not a cudaStream_t. NULL where kernels
   * run on the calling thread. */
  void* stream;
  const TdmThreadPool* threads;
  /* NULL unless the op communicates. */
  const TdmConnection* communicator;
  /* Names the op in the device's traces, and in errors that it finds after the launch has returned. May be NULL. */
  const char* label;
} TdmLaunch;

typedef TdmError* (*TdmLaunchFunction)(void* state, const TdmLaunch* launch);

enum {
  /* A launch does more than queue work that its addresses determine, so it cannot be replayed from a graph. */
  TDM_PREPARED_NO_GRAPH = 1
};

typedef struct TdmPrepare {
  size_t size;
  /* Every dimension is known. The op does not outlive the call. */
  TdmOp* op;
  /* Per operand, its strides in elements, or NULL if it is dense and row-major. Results are always dense. */
  const int64_t* const* operand_strides;
  int32_t thread_count;
  /* Hint: the kernel also works if this result shares its buffer with this operand. */
  void (*may_overwrite)(struct TdmPrepare* self, int32_t result, int32_t operand);
  /* Hint: this result is the operand's memory from `offset` elements on, with these strides (NULL: dense). If every
   * result is a view, the planner may skip the launch. */
  void (*is_view)(struct TdmPrepare* self, int32_t result, int32_t operand, int64_t offset, const int64_t* strides);
  /* Set by the kernel. Leaving `launch` NULL declines the op. */
  TdmLaunchFunction launch;
  void* state;
  void (*destroy)(void* state);
  size_t workspace_bytes;
  uint32_t flags;
  /* The `self` of the open device, which outlives the kernel. NULL if the caller only asks whether the kernel accepts
   * the op, and will not launch it. */
  void* device;
  /* Tells `tandem opt --explain` why the kernel declines the op, or how it runs it. The text is copied. */
  void (*remark)(struct TdmPrepare* self, const char* text);
} TdmPrepare;

enum {
  /* The kernel may be offered operands that are not dense. If it declines those, it is offered dense ones. */
  TDM_KERNEL_ACCEPTS_STRIDES = 1
};

/* Named "TARGET:OP", such as "cpu:add". A launch allocates nothing. */
#define TDM_INTERFACE_KERNEL "kernel"
typedef struct TdmKernel {
  size_t size;
  void* data;
  uint32_t flags;
  TdmError* (*prepare)(void* data, TdmPrepare* prepare);
} TdmKernel;

/* ---- Devices ---- */

enum {
  /* The device's memory is the host's. Ops on its stream 0 run on the executor's own thread, with no stream made. */
  TDM_DEVICE_IS_HOST = 1,
  /* It runs the host's kernels, on streams whose pace it varies on purpose. A check therefore takes each step several
   * times to find races, and runs on the host whatever is not under test. */
  TDM_DEVICE_VARIES_SCHEDULES = 2,
  /* Its fast kernel for attention takes 16-bit floats. */
  TDM_DEVICE_HAS_16_BIT_ATTENTION = 4
};

enum { TDM_HOST_TO_DEVICE, TDM_DEVICE_TO_HOST, TDM_DEVICE_TO_DEVICE };

/* The arguments of one TdmDevice::launch. */
typedef struct TdmGraphNode {
  TdmLaunchFunction function;
  void* state;
  const TdmLaunch* launch;
} TdmGraphNode;

/* A stream runs its work in order, apart from the caller. A failure poisons it: it skips later launches and copies,
 * still signals its events, and passes the poison to streams that wait for them, so nothing hangs. */
#define TDM_INTERFACE_DEVICE "device"
typedef struct TdmDevice {
  size_t size;
  const char* summary;
  uint32_t flags;
  /* The TARGET of the kernels that it runs. */
  const char* kernel_target;
  const char* default_communicator;
  /* `options` is a dictionary: `index`, `threads`, `seed` and `tf32`. An absent device is TDM_UNAVAILABLE. */
  TdmError* (*open)(TdmAttr options, void** self);
  void (*close)(void* self);
  size_t (*memory_bytes)(void* self);
  const TdmThreadPool* (*thread_pool)(void* self);
  /* Aligned to 64 bytes. `bytes` is positive. */
  TdmError* (*allocate)(void* self, size_t bytes, void** memory);
  void (*free)(void* self, void* memory, size_t bytes);
  TdmError* (*stream_create)(void* self, void** stream);
  void (*stream_destroy)(void* stream);
  /* Waits for the stream, then returns its poison and clears it. */
  TdmError* (*stream_synchronize)(void* stream);
  /* Queues function(state, launch), having filled in `stream`. Both stay valid until the stream is synchronised. */
  TdmError* (*launch)(void* stream, TdmLaunchFunction function, void* state, const TdmLaunch* launch);
  TdmError* (*copy)(void* stream, int32_t direction, void* destination, const void* source, size_t bytes);
  TdmError* (*event_create)(void* self, void** event);
  void (*event_destroy)(void* event);
  /* An event is recorded again only after every stream has been synchronised. */
  TdmError* (*event_record)(void* event, void* stream);
  TdmError* (*event_wait)(void* event, void* stream);
  /* Waits on the calling thread, and returns a copy of the poison that the event carries. */
  TdmError* (*event_synchronize)(void* event);

  /* The rest is optional, for devices whose launch functions run at once on the caller's thread and queue the work. */

  /* How many indices `open` takes. None is TDM_UNAVAILABLE, with the reason. It starts the device's driver, which the
   * children of a later fork cannot use. */
  TdmError* (*count)(int32_t* count);
  /* Once the stream is synchronised, `time` holds when it got here, in nanoseconds of the host's monotonic clock. */
  TdmError* (*stamp)(void* stream, int64_t* time);
  /* Records what the launches would queue on one stream, and runs none of it. Each has run before, with these
   * addresses. Their states and labels outlive the graph. A failure leaves the device as it was. */
  TdmError* (*graph_create)(void* self, const TdmGraphNode* nodes, int32_t node_count, void** graph);
  void (*graph_destroy)(void* graph);
  TdmError* (*graph_launch)(void* graph, void* stream);
} TdmDevice;

/* A device that some builds lack. If it is asked for and absent, that is TDM_UNAVAILABLE and not a misspelt name. */
#define TDM_INTERFACE_OPTIONAL_DEVICE "optional_device"
typedef struct TdmOptionalDevice {
  size_t size;
  /* Tells the user that the device is absent, and how to get it. */
  const char* remedy;
} TdmOptionalDevice;

#ifdef __cplusplus
}
#endif

#endif /* TANDEM_C_RUNTIME_H_ */
