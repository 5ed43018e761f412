#include "core/executor/runner.h"

#include <algorithm>
#include <cmath>

namespace tandem::core {
namespace {

TdmError* NameOp(const Op& op, TdmError* error) {
  return CatchErrors([&] {
    const auto code = static_cast<Code>(Api().error_code(error));
    const std::string message = Api().error_message(error);
    Api().error_destroy(error);
    Fail(code, op, ": ", message);
  });
}

TdmError* Stamp(void* time, const TdmLaunch*) {
  *static_cast<int64_t*>(time) = Profiler::Now();
  return nullptr;
}

}  // namespace

Tensor LocalFeed(const Op& input, const Attr& given) {
  const Tensor tensor = given.is_none() ? input.attrs().get<Tensor>("default") : given.AsTensor();
  const Value& value = *input.results()[0];
  if (tensor.shape() == value.type().shape) return tensor;
  return tensor.Block(value.attrs().get<Shape>("offsets"), value.type().shape);
}

Runner::Runner(Plan plan, Machine& machine)
    : plan_(std::move(plan)),
      machine_(machine),
      streams_(plan_.streams.size()),
      patches_(plan_.storages.size()),
      addresses_(plan_.storages.size()),
      next_values_(plan_.variables.size()) {
  for (size_t i = kInlineStream + 1; i < streams_.size(); ++i) {
    streams_[i] = machine.devices.at[plan_.streams[i].device]->Stream(plan_.streams[i].number);
  }
  size_t pointer_count = 0;
  for (const Instruction& instruction : plan_.instructions) {
    pointer_count += instruction.operands.size() + instruction.results.size() + 1;
  }
  pointers_.resize(pointer_count);
  steps_.reserve(plan_.instructions.size());
  int next = 0;
  for (const Instruction& instruction : plan_.instructions) {
    const auto& kernel = instruction.kernel;
    const Device& device = *machine.devices.at[plan_.streams[instruction.stream].device];
    const TdmLaunch launch{TDM_END_OF(TdmLaunch, label),
                           &pointers_[next],
                           static_cast<int32_t>(instruction.operands.size()),
                           static_cast<int32_t>(instruction.results.size()),
                           nullptr,
                           nullptr,
                           device.thread_pool(),
                           instruction.op->communicates() ? &machine.connection : nullptr,
                           nullptr};
    steps_.push_back(
        {kernel ? kernel->launch : nullptr, kernel ? kernel->state.get() : nullptr, launch, &instruction, {}});
    for (const StorageRef& operand : instruction.operands)
      patches_[operand.storage].push_back({next++, operand.offset});
    for (const int result : instruction.results) patches_[result].push_back({next++, 0});
    if (instruction.workspace >= 0) patches_[instruction.workspace].push_back({next, 0});
    ++next;
    for (const int other : instruction.waits) {
      const int owner = plan_.streams[plan_.instructions[other].stream].device;
      if (!steps_[other].event) steps_[other].event = machine.devices.at[owner]->CreateEvent();
    }
    plain_ &= kernel && instruction.stream == kInlineStream;
  }
  for (size_t i = 0; i < plan_.storages.size(); ++i) {
    if (plan_.storages[i].kind != Storage::kTemporary) external_.push_back(static_cast<int>(i));
  }
  LabelSteps();
  if (machine.graphs && !machine.check_nan && !machine.sequential) FindStretches();
  UploadConstants();
}

// Only for a device that works after its launch functions have returned. Elsewhere LaunchStep names the op.
void Runner::LabelSteps() {
  if (!machine_.devices.at[machine_.devices.run]->has_clock()) return;
  labels_.reserve(steps_.size());
  for (Step& step : steps_) step.launch.label = labels_.emplace_back(Str(*step.instruction->op)).c_str();
}

// Communication stays out, since its members would all have to record, and replay, in the same steps.
bool Runner::FitsGraphs(const Step& step) const {
  const Instruction& instruction = *step.instruction;
  return instruction.kernel && instruction.kernel->fits_graphs && !instruction.op->communicates() &&
         instruction.stream != kInlineStream && DeviceOf(instruction.stream).has_graphs();
}

// A stretch is kernels that follow each other on one stream. Only its first waits, and only its last is waited for.
void Runner::FindStretches() {
  const auto continues = [&](const Step& last, const Step& next) {
    return !last.event && next.instruction->waits.empty() && next.instruction->stream == last.instruction->stream &&
           FitsGraphs(last) && FitsGraphs(next);
  };
  for (size_t first = 0, end = 1; first < steps_.size(); first = end++) {
    while (end < steps_.size() && continues(steps_[end - 1], steps_[end])) ++end;
    if (end - first == 1) continue;
    std::vector<TdmGraphNode> nodes;
    for (size_t i = first; i < end; ++i) nodes.push_back({LaunchStep, &steps_[i], &steps_[i].launch});
    void* const* limit = end == steps_.size() ? pointers_.data() + pointers_.size() : steps_[end].launch.buffers;
    steps_[first].replay = std::make_unique<Replay>(DeviceOf(steps_[first].instruction->stream), std::move(nodes),
                                                    std::span(steps_[first].launch.buffers, limit));
  }
}

void Runner::UploadConstants() {
  std::erase_if(external_, [&](int index) {
    const Storage& storage = plan_.storages[index];
    if (storage.kind != Storage::kConstant || storage.device == kHost) return false;
    const Buffer& buffer = resident_constants_.emplace_back(Allocate(storage.device, storage.bytes, "a constant"));
    buffer.device()->CopyNow(TDM_HOST_TO_DEVICE, buffer.address(), plan_.constants[storage.index].raw(), storage.bytes);
    Bind(index, buffer.address());
    return true;
  });
}

Buffer Runner::Allocate(int device, int64_t bytes, const std::string& purpose) {
  const int64_t start = Profiler::Now();
  Buffer buffer(machine_.devices.at[device], bytes);
  machine_.profiler.AddOwn("allocation", Str(bytes, " bytes for ", purpose), start);
  return buffer;
}

void Runner::Bind(int storage, void* address) {
  if (plan_.storages[storage].bytes == 0 || addresses_[storage] == address) return;
  addresses_[storage] = address;
  for (const Patch& patch : patches_[storage]) pointers_[patch.pointer] = static_cast<char*>(address) + patch.offset;
}

void Runner::BindArenas() {
  for (const int device : {kHost, kAccelerator}) {
    Buffer& arena = machine_.arenas[device];
    if (arena.bytes() < plan_.arena_bytes[device]) {
      arena = {};
      arena = Allocate(device, plan_.arena_bytes[device], "temporaries");
    }
  }
  const std::array<void*, 2> arenas = {machine_.arenas[kHost].address(), machine_.arenas[kAccelerator].address()};
  if (std::exchange(bound_arenas_, arenas) == arenas) return;
  for (size_t i = 0; i < plan_.storages.size(); ++i) {
    const Storage& storage = plan_.storages[i];
    if (storage.kind != Storage::kTemporary || storage.bytes == 0) continue;
    Bind(static_cast<int>(i), machine_.arenas[storage.device].address() + storage.offset);
  }
  for (Step& step : steps_) {
    step.launch.workspace = step.launch.buffers[step.launch.operand_count + step.launch.result_count];
  }
}

void Runner::BindVariables(Scope& scope) {
  if (bound_scope_ != scope.id()) {
    variables_.clear();
    for (const Plan::Variable& variable : plan_.variables) variables_.push_back(&scope.Slot(variable.name));
    bound_scope_ = scope.id();
  }
  const int device = machine_.devices.run;
  for (size_t i = 0; i < variables_.size(); ++i) {
    const Plan::Variable& wanted = plan_.variables[i];
    Scope::Variable& held = *variables_[i];
    if (wanted.is_read) {
      held.RequireReadable(wanted.name, wanted.type);
      held.MoveTo(machine_.devices.at[device]);
    }
    Buffer& next = next_values_[i];
    if (wanted.is_replaced &&
        (next.device() != machine_.devices.at[device].get() || next.bytes() != wanted.type.bytes())) {
      next = Allocate(device, wanted.type.bytes(), wanted.name);
    }
  }
}

void Runner::BindStorages(const std::vector<Tensor>& feeds, const std::vector<Tensor>& results) {
  for (const int index : external_) {
    const Storage& storage = plan_.storages[index];
    switch (storage.kind) {
      case Storage::kFeed:
        Bind(index, feeds[storage.index].raw());
        break;
      case Storage::kConstant:
        Bind(index, plan_.constants[storage.index].raw());
        break;
      case Storage::kVariable:
        Bind(index, variables_[storage.index]->buffer.address());
        break;
      case Storage::kNextVariable:
        Bind(index, next_values_[storage.index].address());
        break;
      default:
        Bind(index, results[storage.index].raw());
    }
  }
}

TdmError* Runner::LaunchStep(void* raw_step, const TdmLaunch* launch) {
  Step& step = *static_cast<Step*>(raw_step);
  if (step.timed) step.start = Profiler::Now();
  TdmError* error = step.function(step.state, launch);
  if (step.timed) step.end = Profiler::Now();
  return error == nullptr ? nullptr : NameOp(*step.instruction->op, error);
}

void Runner::IssueStamp(int stream, int64_t& time) {
  static constexpr TdmLaunch kNoBuffers{TDM_END_OF(TdmLaunch, label), {}, 0, 0, {}, {}, {}, {}, {}};
  if (stream == kInlineStream) {
    time = Profiler::Now();
  } else if (DeviceOf(stream).has_clock()) {
    ThrowIfError(ApiOf(stream).stamp(streams_[stream], &time));
  } else {
    ThrowIfError(ApiOf(stream).launch(streams_[stream], Stamp, &time, &kNoBuffers));
  }
}

void Runner::IssueCopy(Step& step) {
  const Instruction& instruction = *step.instruction;
  const int64_t bytes = plan_.storages[instruction.results[0]].bytes;
  void* const* buffers = step.launch.buffers;
  void* stream = streams_[instruction.stream];
  if (bytes > 0 && stream == nullptr) {
    std::memcpy(buffers[1], buffers[0], bytes);
  } else if (bytes > 0) {
    ThrowIfError(ApiOf(instruction.stream).copy(stream, instruction.copy_direction, buffers[1], buffers[0], bytes));
  }
}

void Runner::IssueWaits(const Instruction& instruction) {
  void* stream = streams_[instruction.stream];
  for (const int other : instruction.waits) {
    const int source = plan_.instructions[other].stream;
    const bool on_device =
        stream != nullptr && plan_.streams[source].device == plan_.streams[instruction.stream].device;
    void* event = steps_[other].event.get();
    ThrowIfError(on_device ? ApiOf(source).event_wait(event, stream) : ApiOf(source).event_synchronize(event));
  }
}

void Runner::Issue(Step& step) {
  const Instruction& instruction = *step.instruction;
  const TdmDevice& api = ApiOf(instruction.stream);
  void* stream = streams_[instruction.stream];
  IssueWaits(instruction);
  const bool is_copy = step.function == nullptr;
  const bool stamped = machine_.profiler.active() && (is_copy || DeviceOf(instruction.stream).has_clock());
  step.timed = machine_.profiler.active() && !stamped;
  if (stamped) IssueStamp(instruction.stream, step.start);
  if (is_copy) {
    IssueCopy(step);
  } else {
    ThrowIfError(stream == nullptr ? LaunchStep(&step, &step.launch)
                                   : api.launch(stream, LaunchStep, &step, &step.launch));
  }
  if (stamped) IssueStamp(instruction.stream, step.end);
  if (step.event) ThrowIfError(api.event_record(step.event.get(), stream));
  // A GPU loads a kernel at its first launch, and that would wait, with no deadline, behind unfinished communication.
  const bool precedes_loading =
      !has_run_ && !is_copy && instruction.op->communicates() && DeviceOf(instruction.stream).has_clock();
  if (stream != nullptr && (machine_.sequential || machine_.check_nan || precedes_loading)) {
    ThrowIfError(api.stream_synchronize(stream));
  }
  if (machine_.check_nan) CheckFinite(step);
}

bool Runner::IssueGraph(size_t first) {
  Replay* replay = steps_[first].replay.get();
  void* graph = replay == nullptr || machine_.profiler.active() ? nullptr : replay->Graph();
  if (graph == nullptr) return false;
  const Instruction& instruction = *steps_[first].instruction;
  const TdmDevice& api = ApiOf(instruction.stream);
  void* stream = streams_[instruction.stream];
  IssueWaits(instruction);
  ThrowIfError(api.graph_launch(graph, stream));
  const Step& last = steps_[first + replay->size() - 1];
  if (last.event) ThrowIfError(api.event_record(last.event.get(), stream));
  replayed_kernels_ += replay->size();
  return true;
}

void Runner::IssueAll() {
  replayed_kernels_ = 0;
  if (machine_.check_nan) holds_excused_infinity_.assign(plan_.storages.size(), false);
  if (!plain_ || machine_.check_nan || machine_.profiler.active()) {
    for (size_t next = 0; next < steps_.size();) {
      if (IssueGraph(next)) {
        next += steps_[next].replay->size();
      } else {
        Issue(steps_[next++]);
      }
    }
    has_run_ = true;
    return;
  }
  for (const Step& step : steps_) {
    if (TdmError* error = step.function(step.state, &step.launch))
      internal::Throw(NameOp(*step.instruction->op, error));
  }
}

// The maximum of an empty shard is rightly -Inf, so infinities that come of an empty operand pass, as do those that
// come of them in turn.
void Runner::CheckFinite(const Step& step) {
  const Instruction& instruction = *step.instruction;
  const Op& op = *instruction.op;
  const bool excused = std::any_of(instruction.operands.begin(), instruction.operands.end(), [&](StorageRef operand) {
    return plan_.storages[operand.storage].bytes == 0 || holds_excused_infinity_[operand.storage];
  });
  for (const int result : instruction.results) holds_excused_infinity_[result] = excused && !instruction.kernel;
  if (!instruction.kernel) return;
  Device& device = DeviceOf(instruction.stream);
  for (int i = 0; i < step.launch.result_count; ++i) {
    const Value& result = *op.results()[i];
    if (!IsFloat(result.type().dtype)) continue;
    const Tensor tensor(result.type());
    device.CopyNow(TDM_DEVICE_TO_HOST, tensor.raw(), step.launch.buffers[step.launch.operand_count + i],
                   tensor.bytes());
    for (int64_t element = 0, count = tensor.elements(); element < count; ++element) {
      if (std::isfinite(tensor.at(element))) continue;
      if (excused && std::isinf(tensor.at(element))) {
        holds_excused_infinity_[instruction.results[i]] = true;
        continue;
      }
      Fail(Code::kFailedPrecondition, op, ": element ", element, " of %", result.name(), " is ",
           std::isnan(tensor.at(element)) ? "NaN"
           : tensor.at(element) > 0       ? "Inf"
                                          : "-Inf");
    }
  }
}

TdmError* Runner::SynchronizeAll() {
  TdmError* first = nullptr;
  for (int i = kInlineStream + 1; i < static_cast<int>(streams_.size()); ++i) {
    TdmError* error = ApiOf(i).stream_synchronize(streams_[i]);
    if (error != nullptr && first != nullptr) Api().error_destroy(error);
    if (first == nullptr) first = error;
  }
  return first;
}

void Runner::RecordProfile() {
  constexpr const char* kCopyNames[] = {"copy to device", "copy to host", "copy"};
  for (const Step& step : steps_) {
    const Instruction& instruction = *step.instruction;
    const Op& op = *instruction.op;
    const StreamId stream = plan_.streams[instruction.stream];
    const std::string track =
        Str(machine_.devices.at[stream.device]->name(), " ",
            stream.number < 0 ? kCopyNames[instruction.copy_direction] : Str("stream ", stream.number));
    const char* category = !instruction.kernel ? "copy" : op.communicates() ? "communication" : "kernel";
    machine_.profiler.Add(stream.device == kHost, category,
                          instruction.kernel ? op.name() : kCopyNames[instruction.copy_direction], track, Str(op),
                          step.start, step.end);
  }
}

void Runner::CommitVariables() {
  for (size_t i = 0; i < variables_.size(); ++i) {
    if (!plan_.variables[i].is_replaced) continue;
    Scope::Variable& variable = *variables_[i];
    variable.buffer.swap(next_values_[i]);
    if (plan_.variables[i].is_read) continue;
    variable.is_set = true;
    variable.type = plan_.variables[i].type;
    variable.staged = {};
  }
}

Attrs Runner::Run(Scope& scope, const Attrs& feeds) {
  std::vector<Tensor> local_feeds;
  local_feeds.reserve(plan_.feeds.size());
  for (const Plan::Feed& feed : plan_.feeds) local_feeds.push_back(LocalFeed(*feed.input, feeds.attr(feed.name)));
  BindVariables(scope);
  BindArenas();
  std::vector<Tensor> results;
  results.reserve(plan_.results.size());
  for (const Plan::Result& result : plan_.results) results.emplace_back(result.type);
  BindStorages(local_feeds, results);

  try {
    IssueAll();
  } catch (...) {
    if (TdmError* consequence = SynchronizeAll()) Api().error_destroy(consequence);
    throw;
  }
  ThrowIfError(SynchronizeAll());
  if (machine_.profiler.active()) RecordProfile();
  CommitVariables();

  std::vector<Attrs::Entry> named;
  named.reserve(results.size());
  for (size_t i = 0; i < results.size(); ++i) named.emplace_back(plan_.results[i].name, std::move(results[i]));
  return Attrs(std::move(named));
}

}  // namespace tandem::core
