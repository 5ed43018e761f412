// Registering a device. docs/writing-a-device.md walks through one.
#ifndef TANDEM_DEVICE_H_
#define TANDEM_DEVICE_H_

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>

#include "tandem/c/runtime.h"
#include "tandem/plugin.h"

namespace tandem {

// What a device is opened with.
struct DeviceOptions {
  // Which of the host's devices of this kind to open.
  int index = 0;
  // How many of the host's threads a kernel may use.
  int threads = 1;
  // Seeds whatever the device does at random, such as simulated delays.
  int64_t seed = 0;
  // Whether float32 products may round their operands to TF32.
  bool tf32 = false;
};

struct DeviceDefinition {
  std::string name;
  std::string summary;
  // The device runs the kernels that AddKernel registers for this target.
  std::string kernel_target;
  std::string default_communicator = "shm";
  // TDM_DEVICE_... bits.
  uint32_t flags = 0;
};

// Whether the device computes with the host's kernels, and so gives the same bits as the host.
inline bool RunsHostKernels(const TdmDevice& device) { return std::string_view(device.kernel_target) == "cpu"; }

namespace internal {

inline DeviceOptions ReadDeviceOptions(const TdmAttr& raw) {
  constexpr int kMaxThreads = 4096;
  const Attr given = Attr::FromC(raw);
  const Attrs fields = given.is_none() ? Attrs() : given.AsDict();
  DeviceOptions options;
  options.index = fields.get("index", options.index);
  options.threads = fields.get("threads", options.threads);
  options.seed = fields.get("seed", options.seed);
  options.tf32 = fields.get("tf32", options.tf32);
  Require(options.threads >= 1 && options.threads <= kMaxThreads, "a device takes 1 to ", kMaxThreads, " threads, not ",
          options.threads);
  return options;
}

inline const TdmThreadPool* SingleThreadPool() {
  static const TdmThreadPool pool = {
      TDM_END_OF(TdmThreadPool, run), nullptr, 1,
      [](void*, int64_t task_count, void (*body)(void*, int64_t, int32_t), void* closure) {
        for (int64_t task = 0; task < task_count; ++task) body(closure, task, 0);
      }};
  return &pool;
}

// These tell which of the optional members a device's class has.
template <class Class, template <class> class Member, class = void>
struct HasMember : std::false_type {};
template <class Class, template <class> class Member>
struct HasMember<Class, Member, std::void_t<Member<Class>>> : std::true_type {};
template <class Device>
using ThreadPoolMember = decltype(std::declval<Device&>().thread_pool());
template <class Device>
using CountMember = decltype(Device::Count());
template <class Device>
using StampMember = decltype(&Device::Stream::Stamp);
template <class Device>
using GraphMember = typename Device::Graph;

// What the C handle of a stream, an event or a graph points to.
template <class Device, class Object>
struct DeviceHandle {
  template <class... Arguments>
  explicit DeviceHandle(Device& device, Arguments... arguments) : owner(&device), object(device, arguments...) {}

  template <class... Arguments>
  static TdmError* Create(void* self, void** handle, Arguments... arguments) {
    return CatchErrors([&] { *handle = new DeviceHandle(*static_cast<Device*>(self), arguments...); });
  }
  static void Destroy(void* handle) { delete static_cast<DeviceHandle*>(handle); }
  static DeviceHandle& Of(void* handle) { return *static_cast<DeviceHandle*>(handle); }

  Device* owner;
  Object object;
};

template <class Device>
void FillDeviceFunctions(TdmDevice& entry) {
  entry.open = [](TdmAttr options, void** self) {
    return CatchErrors([&] { *self = new Device(ReadDeviceOptions(options)); });
  };
  entry.close = [](void* self) { delete static_cast<Device*>(self); };
  entry.memory_bytes = [](void* self) -> size_t { return static_cast<Device*>(self)->memory_bytes(); };
  entry.allocate = [](void* self, size_t bytes, void** memory) {
    return CatchErrors([&] { *memory = static_cast<Device*>(self)->Allocate(bytes); });
  };
  entry.free = [](void* self, void* memory, size_t bytes) { static_cast<Device*>(self)->Free(memory, bytes); };
  if constexpr (HasMember<Device, ThreadPoolMember>::value) {
    entry.thread_pool = [](void* self) -> const TdmThreadPool* { return static_cast<Device*>(self)->thread_pool(); };
  } else {
    entry.thread_pool = [](void*) { return SingleThreadPool(); };
  }
  if constexpr (HasMember<Device, CountMember>::value) {
    entry.count = [](int32_t* count) { return CatchErrors([&] { *count = Device::Count(); }); };
  }
}

template <class Device>
void FillStreamFunctions(TdmDevice& entry) {
  using Stream = DeviceHandle<Device, typename Device::Stream>;
  entry.stream_create = [](void* self, void** stream) { return Stream::Create(self, stream); };
  entry.stream_destroy = Stream::Destroy;
  entry.stream_synchronize = [](void* stream) { return CatchErrors([&] { Stream::Of(stream).object.Synchronize(); }); };
  entry.launch = [](void* stream, TdmLaunchFunction function, void* state, const TdmLaunch* launch) {
    return CatchErrors([&] { Stream::Of(stream).object.Launch(function, state, *launch); });
  };
  entry.copy = [](void* stream, int32_t direction, void* destination, const void* source, size_t bytes) {
    return CatchErrors([&] {
      Require(direction >= TDM_HOST_TO_DEVICE && direction <= TDM_DEVICE_TO_DEVICE, "unknown direction of copy ",
              direction);
      if (bytes > 0) Stream::Of(stream).object.Copy(direction, destination, source, bytes);
    });
  };
  if constexpr (HasMember<Device, StampMember>::value) {
    entry.stamp = [](void* stream, int64_t* time) {
      return CatchErrors([&] { Stream::Of(stream).object.Stamp(time); });
    };
  }
  if constexpr (HasMember<Device, GraphMember>::value) {
    using Graph = DeviceHandle<Device, typename Device::Graph>;
    entry.graph_create = [](void* self, const TdmGraphNode* nodes, int32_t node_count, void** graph) {
      return Graph::Create(self, graph, nodes, node_count);
    };
    entry.graph_destroy = Graph::Destroy;
    entry.graph_launch = [](void* graph, void* stream) {
      return CatchErrors([&] { Stream::Of(stream).object.LaunchGraph(Graph::Of(graph).object); });
    };
  }
}

template <class Device>
void FillEventFunctions(TdmDevice& entry) {
  using Stream = DeviceHandle<Device, typename Device::Stream>;
  using Event = DeviceHandle<Device, typename Device::Event>;
  entry.event_create = [](void* self, void** event) { return Event::Create(self, event); };
  entry.event_destroy = Event::Destroy;
  entry.event_record = [](void* event, void* stream) {
    return CatchErrors([&] {
      Require(Event::Of(event).owner == Stream::Of(stream).owner,
              "an event can be recorded only on a stream of its own device");
      Stream::Of(stream).object.Record(Event::Of(event).object);
    });
  };
  entry.event_wait = [](void* event, void* stream) {
    return CatchErrors([&] {
      Require(Event::Of(event).owner == Stream::Of(stream).owner,
              "a stream can wait only for an event of its own device");
      Stream::Of(stream).object.Wait(Event::Of(event).object);
    });
  };
  entry.event_synchronize = [](void* event) { return CatchErrors([&] { Event::Of(event).object.Synchronize(); }); };
}

}  // namespace internal

// Registers a class with the members below. Each does what the function of TdmDevice with the like name promises, and
// reports an error by throwing; only Free and the destructors must not throw. KernelSetup::device() points to the
// object. It outlives its streams, events and graphs, and a stream is given only the events of its own device.
//
//   class MyDevice {
//    public:
//     explicit MyDevice(const DeviceOptions& options);
//     size_t memory_bytes();
//     void* Allocate(size_t bytes);
//     void Free(void* memory, size_t bytes);
//     const TdmThreadPool* thread_pool();  // Optional. Without it, a kernel gets one thread.
//     static int Count();                  // Optional.
//
//     struct Event {
//       explicit Event(MyDevice& device);
//       void Synchronize();
//     };
//     struct Graph {  // Optional, together with Stream::LaunchGraph.
//       Graph(MyDevice& device, const TdmGraphNode* nodes, int node_count);
//     };
//     struct Stream {
//       explicit Stream(MyDevice& device);
//       ~Stream();  // Finishes the queued work.
//       void Launch(TdmLaunchFunction function, void* state, const TdmLaunch& launch);
//       void Copy(int32_t direction, void* destination, const void* source, size_t bytes);  // `bytes` is positive.
//       void Record(Event& event);
//       void Wait(Event& event);
//       void Synchronize();
//       void Stamp(int64_t* time);  // Optional.
//       void LaunchGraph(Graph& graph);
//     };
//   };
template <class Device>
void AddDevice(Registrar& registrar, DeviceDefinition definition) {
  const DeviceDefinition* kept = registrar.Keep(std::move(definition));
  Require(!kept->kernel_target.empty(), "the device '", kept->name,
          "' has no kernel_target; give the target of its kernels, or \"cpu\" to run the host's");
  TdmDevice entry{};
  entry.size = TDM_END_OF(TdmDevice, graph_launch);
  entry.summary = kept->summary.c_str();
  entry.flags = kept->flags;
  entry.kernel_target = kept->kernel_target.c_str();
  entry.default_communicator = kept->default_communicator.c_str();
  internal::FillDeviceFunctions<Device>(entry);
  internal::FillStreamFunctions<Device>(entry);
  internal::FillEventFunctions<Device>(entry);
  registrar.Add(TDM_INTERFACE_DEVICE, kept->name, entry);
}

}  // namespace tandem

#endif  // TANDEM_DEVICE_H_
