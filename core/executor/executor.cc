#include "core/executor/executor.h"

#include <algorithm>

#include "core/base/context.h"
#include "core/base/suggest.h"
#include "core/compiler/pass_manager.h"
#include "core/compiler/specialise.h"
#include "core/ir/transform.h"
#include "core/ir/type_inference.h"
#include "core/registry/registry.h"

namespace tandem::core {
namespace {

template <class T>
void AppendBytes(std::string& key, const T* data, size_t count) {
  key.append(reinterpret_cast<const char*>(&count), sizeof count);
  if (count > 0) key.append(reinterpret_cast<const char*>(data), count * sizeof(T));
}

std::string PlanKey(const Module& module, int which, const Attrs& feeds, const Attr& fetches) {
  std::string key;
  const uint64_t header[] = {module.id(), module.edits(), static_cast<uint64_t>(which), feeds.size(),
                             fetches.is_none()};
  AppendBytes(key, header, std::size(header));
  for (const auto& [name, feed] : feeds) {
    Require(feed.kind() == Attr::Kind::kTensor, "the feed '", name, "' is not a tensor");
    const DLTensor& tensor = *feed.c().as.tensor;
    AppendBytes(key, name.data(), name.size());
    AppendBytes(key, &tensor.dtype, 1);
    AppendBytes(key, tensor.shape, tensor.ndim);
  }
  if (fetches.is_none()) return key;
  for (const std::string& name : fetches.As<std::vector<std::string>>()) AppendBytes(key, name.data(), name.size());
  return key;
}

template <class Predicate>
bool AnyOp(const Program& program, const Predicate& predicate) {
  for (const Op* op = program.first(); op != nullptr; op = op->next()) {
    if (predicate(*op)) return true;
  }
  return false;
}

// The other program matters only to sharding, which lays out the variables from both.
bool NeedsOtherProgram(const Module& module, int which) {
  const auto is_unbound_input = [](const Op& op) {
    return op.kind() == OpKind::kInput && !HasKnownTypes(op.results());
  };
  return module.attrs().has("meshes") && !IsCompiled(module) &&
         !AnyOp(module.program(which == TDM_MAIN ? TDM_STARTUP : TDM_MAIN), is_unbound_input);
}

// The values that earlier segments hand to this one. The shapes of the others make no difference to its plan.
Attrs InputsOf(const Segment& segment, const Attrs& feeds) {
  std::vector<Attrs::Entry> inputs;
  for (const std::string& name : segment.carried_in) inputs.emplace_back(name, feeds.attr(name));
  return Attrs(std::move(inputs));
}

void DropWait(Plan& plan, int64_t number) {
  for (Instruction& instruction : plan.instructions) {
    if (number < std::ssize(instruction.waits)) {
      instruction.waits.erase(instruction.waits.begin() + number);
      return;
    }
    number -= std::ssize(instruction.waits);
  }
}

Devices OpenDevices(const Attrs& options) {
  Attrs settings{{"index", options.get("device_index", 0)},
                 {"threads", options.get("threads", 1)},
                 {"seed", options.get<int64_t>("seed", 0)},
                 {"tf32", options.get("tf32", false)}};
  const auto device = std::make_shared<Device>(options.get<std::string>("device", ""), settings);
  if (device->is_host()) return {{device, nullptr}, kHost};
  settings.set("index", 0);
  return {{std::make_shared<Device>("", settings), device}, kAccelerator};
}

}  // namespace

Executor::Executor(const Attrs& options)
    : options_(options),
      machine_{OpenDevices(options),
               {},
               {},
               Profiler(options),
               options.get("check_nan", false),
               options.get("sequential", false),
               options.get("graphs", true)},
      max_cached_plans_(options.get<uint32_t>("max_cached_plans", 16)) {
  const int rank = options.get("rank", 0);
  const int world_size = options.get("world_size", 1);
  Require(rank >= 0 && rank < world_size, "there is no rank ", rank, " among ", world_size);
  const Device& device = *machine_.devices.at[machine_.devices.run];
  options_.set("rank", rank);
  options_.set("world_size", world_size);
  options_.set("device", device.name());
  if (options.get<std::string>("communicator", "").empty()) {
    options_.set("communicator", device.api().default_communicator);
  }
  const bool is_asked = options.get("connect_at_once", false);
  if (!is_asked && world_size == 1) return;
  const auto* communicator = static_cast<const TdmCommunicator*>(
      FindRegistered(TDM_INTERFACE_COMMUNICATOR, 1, options_.get<std::string>("communicator")));
  // So that peers notice this rank's end even if it never communicates. On GPUs, they cannot even start without it.
  if (communicator != nullptr && (is_asked || (communicator->flags & TDM_COMMUNICATOR_QUEUES_ON_GPU) != 0)) Connect();
}

Executor::~Executor() {
  if (machine_.connection.communicator != nullptr) machine_.connection.communicator->close(machine_.connection.self);
}

void Executor::Connect() {
  if (machine_.connection.communicator != nullptr) return;
  const auto name = options_.get<std::string>("communicator");
  const auto& communicator = GetRegistered<TdmCommunicator>(TDM_INTERFACE_COMMUNICATOR, name);
  const Attr settings = Attrs{{"rank", options_.attr("rank")},
                              {"world_size", options_.attr("world_size")},
                              {"rendezvous", options_.get<std::string>("rendezvous", "")},
                              {"timeout", options_.get("timeout", 300.0)},
                              {"device_index", options_.get("device_index", 0)}};
  InContext([&] { return Str("cannot open the communicator '", name, "'"); },
            [&] { ThrowIfError(communicator.open(settings.c(), &machine_.connection.self)); });
  machine_.connection.communicator = &communicator;
}

std::shared_ptr<Executor::Prepared> Executor::Cached(Cache& cache, const std::string& key,
                                                     const std::function<Prepared()>& prepare) {
  const auto hit = std::find_if(cache.begin(), cache.end(), [&](const auto& entry) { return entry.first == key; });
  if (hit != cache.end()) {
    cache.splice(cache.begin(), cache, hit);
    return hit->second;
  }
  const int64_t start = Profiler::Now();
  const auto prepared = std::make_shared<Prepared>(prepare());
  machine_.profiler.AddOwn("planning", "", start);
  cache.emplace_front(key, prepared);
  if (cache.size() > max_cached_plans_) cache.pop_back();
  return prepared;
}

void Executor::Compile(Module& module, const Attrs& feed_shapes) {
  Attrs options{{"feed_shapes", feed_shapes}};
  for (const char* name : {"rank", "world_size", "device", "communicator"}) options.set(name, options_.attr(name));
  CompileInPlace(module, options);
}

// Shapes are checked when they are bound.
void Executor::CheckFeeds(const Program& program, const Attrs& feeds, bool require_all) {
  std::vector<std::string> inputs;
  for (const Op* op = program.first(); op != nullptr; op = op->next()) {
    if (op->kind() != OpKind::kInput) continue;
    const std::string& name = inputs.emplace_back(op->symbol());
    const Type& type = op->results()[0]->type();
    const Attr feed = feeds.attr(name);
    if (feed.is_none()) {
      Require(!require_all || op->attrs().has("default"), "the input '", name, "' of type ", type, " is not fed");
    } else if (feed.AsTensor().dtype() != type.dtype) {
      Fail(Code::kInvalidArgument, "the feed '", name, "' has type ", feed.AsTensor().type(),
           ", but the input has type ", type);
    }
  }
  if (require_all) return;
  for (const auto& [name, feed] : feeds) {
    if (std::find(inputs.begin(), inputs.end(), name) != inputs.end() || !ignored_feeds_.insert(name).second) continue;
    TANDEM_LOG(TDM_LOG_WARNING, "Ignoring the feed '", name, "', which is not an input of the program",
               Suggest(name, inputs));
  }
}

Executor::Prepared Executor::Prepare(const Module& module, int which, const Attrs& feeds, const Attr& fetches) {
  CheckFeeds(module.program(which), feeds, false);
  ModulePtr copy = CloneDeclarations(module);
  for (const int each : kBothPrograms) {
    if (each == which || NeedsOtherProgram(module, which)) CloneProgram(module.program(each), copy->program(each));
  }
  Program& program = copy->program(which);
  if (!fetches.is_none()) SetFetches(program, fetches.As<std::vector<std::string>>());
  // Before compiling too, so that an op that nothing needs cannot make that fail.
  if (!copy->attrs().has("meshes")) EraseDeadOps(program);
  Attrs feed_shapes;
  for (const auto& [name, feed] : feeds) feed_shapes.set(name, feed.AsTensor().shape());
  if (which == TDM_STARTUP) BindFeedShapes(program, std::exchange(feed_shapes, {}));
  Compile(*copy, feed_shapes);
  EraseDeadOps(program);
  CheckFeeds(program, feeds, true);
  if (!AnyOp(program, IsDynamic)) return PlanProgram(std::move(copy), program);
  return {nullptr, {}, SplitAtDynamicOps(program)};
}

Executor::Prepared Executor::PlanProgram(ModulePtr module, const Program& program) {
  Plan plan = LowerProgram(std::move(module), program, machine_.devices);
  ReuseInPlace(plan, !machine_.check_nan);
  ScheduleStreamsAndMemory(plan, machine_.devices);
  Counts counts;
  std::set<int> streams;
  for (const Instruction& instruction : plan.instructions) {
    const bool is_kernel = instruction.kernel.has_value();
    counts.kernels += is_kernel ? 1 : 0;
    counts.collectives += is_kernel && instruction.op->communicates() ? 1 : 0;
    counts.uploads += !is_kernel && instruction.copy_direction == TDM_HOST_TO_DEVICE ? 1 : 0;
    counts.downloads += !is_kernel && instruction.copy_direction == TDM_DEVICE_TO_HOST ? 1 : 0;
    counts.waits += std::ssize(instruction.waits);
    streams.insert(instruction.stream);
  }
  counts.streams = std::ssize(streams);
  counts.temporary_bytes = plan.arena_bytes[kHost] + plan.arena_bytes[kAccelerator];
  // A seam for the tests that show every wait to be needed.
  if (const auto dropped = options_.get<int64_t>("drop_wait", -1); dropped >= 0) DropWait(plan, dropped);
  ++plans_built_;
  TANDEM_LOG(1, "Planned ", counts.kernels, " kernels on ", counts.streams, " streams, with ", counts.waits,
             " waits and ", counts.temporary_bytes, " bytes of temporaries");
  return {std::make_unique<Runner>(std::move(plan), machine_), counts, {}};
}

Attrs Executor::RunPlan(Prepared& prepared, Scope& scope, const Attrs& feeds) {
  const Counts& counts = prepared.counts;
  if (counts.collectives > 0) Connect();
  last_run_ = {last_run_.kernels + counts.kernels,
               last_run_.collectives + counts.collectives,
               last_run_.uploads + counts.uploads,
               last_run_.downloads + counts.downloads,
               last_run_.waits + counts.waits,
               std::max(last_run_.streams, counts.streams),
               std::max(last_run_.temporary_bytes, counts.temporary_bytes),
               last_run_.replayed_kernels};
  Attrs results = prepared.runner->Run(scope, feeds);
  last_run_.replayed_kernels += prepared.runner->replayed_kernels();
  return results;
}

std::vector<Type> Executor::Resolve(const Op& op, Scope& scope, const Attrs& feeds) {
  std::vector<Attr> operands;
  for (const Value* operand : op.operands()) {
    const Op& source = *operand->producer();
    if (source.kind() == OpKind::kRead) {
      scope.Slot(source.symbol()).RequireReadable(source.symbol(), operand->type());
      operands.emplace_back(scope.Get(source.symbol()));
    } else if (source.kind() == OpKind::kConstant) {
      operands.push_back(source.attrs().attr("value"));
    } else {
      // A carried value may have even another number of dimensions than its input declares.
      const Attr feed = feeds.attr(source.symbol());
      operands.push_back(source.symbol().starts_with(kCarriedPrefix) ? feed : LocalFeed(source, feed));
    }
  }
  if (op.communicates()) Connect();
  TypeCollector collector;
  InContext([&] { return Str(op); },
            [&] {
              ThrowIfError(op.definition()->resolve(op.definition()->data, op.handle(), Attr(operands).c(),
                                                    op.communicates() ? &machine_.connection : nullptr, &collector));
            });
  return std::move(collector.types);
}

Attrs Executor::RunSegments(Prepared& whole, Scope& scope, Attrs feeds) {
  Attrs results;
  whole.segment_plans.resize(whole.segments.size());
  for (size_t i = 0; i < whole.segments.size(); ++i) {
    const Segment& segment = whole.segments[i];
    const std::vector<Type> resolved =
        segment.dynamic_op == nullptr ? std::vector<Type>() : Resolve(*segment.dynamic_op, scope, feeds);
    const std::string key = PlanKey(*segment.module, TDM_MAIN, InputsOf(segment, feeds), {}) + Str(resolved);
    const auto prepared = Cached(whole.segment_plans[i], key, [&] {
      ModulePtr settled = SettleSegment(segment, feeds, resolved);
      Compile(*settled, {});
      Program& program = settled->main();
      EraseDeadOps(program);
      return PlanProgram(std::move(settled), program);
    });
    for (const auto& [name, tensor] : RunPlan(*prepared, scope, feeds)) {
      (name.starts_with(kCarriedPrefix) ? feeds : results).set(name, tensor);
    }
  }
  return results;
}

Attrs Executor::Run(const Module& module, int which, Scope& scope, const Attrs& feeds, const Attr& fetches) {
  machine_.profiler.BeginRun(which == TDM_MAIN);
  const int64_t start = machine_.profiler.active() ? Profiler::Now() : 0;
  last_run_ = {};
  const auto prepared =
      Cached(cache_, PlanKey(module, which, feeds, fetches), [&] { return Prepare(module, which, feeds, fetches); });
  Attrs results = prepared->runner ? RunPlan(*prepared, scope, feeds) : RunSegments(*prepared, scope, feeds);
  if (machine_.profiler.active()) machine_.profiler.AddOwn("step", Str("step ", machine_.profiler.step()), start);
  return results;
}

Attrs Executor::Statistics() const {
  int64_t allocations = 0;
  int64_t peak_bytes = 0;
  for (const std::shared_ptr<Device>& device : machine_.devices.at) {
    allocations += device ? device->allocation_count() : 0;
    peak_bytes += device ? device->peak_bytes() : 0;
  }
  return {{"plans_built", plans_built_},
          {"plans_cached", cache_.size()},
          {"allocations", allocations},
          {"peak_bytes", peak_bytes},
          {"kernels", last_run_.kernels},
          {"collectives", last_run_.collectives},
          {"host_to_device_copies", last_run_.uploads},
          {"device_to_host_copies", last_run_.downloads},
          {"waits", last_run_.waits},
          {"streams", last_run_.streams},
          {"temporary_bytes", last_run_.temporary_bytes},
          {"replayed_kernels", last_run_.replayed_kernels}};
}

}  // namespace tandem::core
