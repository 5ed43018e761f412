// Turns ops into instructions: places them, prepares their kernels, takes views, and adds copies.
#include <algorithm>

#include "core/executor/plan.h"
#include "core/ir/type_inference.h"

namespace tandem::core {
namespace {

constexpr int kUploadStream = -1;
constexpr int kDownloadStream = -2;
constexpr size_t kMaxStreams = 64;
// An op is prepared once for each of its strided operands, which would make a wide op's planning quadratic.
constexpr size_t kMaxOperandsWithStrides = 32;
// A constant that stays on the device takes its memory for as long as the plan is cached.
constexpr int64_t kMaxResidentConstantBytes = 1 << 20;

// Where a value is on one device.
struct Slot {
  StorageRef ref = {-1};
  // Empty if dense.
  Shape strides;
  bool present() const { return ref.storage >= 0; }
};

class Lowering {
 public:
  Lowering(Plan& plan, const Program& program, const Devices& devices)
      : plan_(plan), program_(program), devices_(devices), slots_(program.value_capacity()) {
    for (int device = 0; device <= devices.run; ++device) memory_bytes_[device] = devices.at[device]->memory_bytes();
  }

  void Run() {
    ChooseCommunicationStream();
    for (const Op* op = program_.first(); op != nullptr; op = op->next()) {
      switch (op->kind()) {
        case OpKind::kInput:
          Define(*op->results()[0], Storage::kFeed, kHost, plan_.feeds.size());
          plan_.feeds.push_back({op, op->symbol()});
          break;
        case OpKind::kConstant:
          Define(*op->results()[0], Storage::kConstant, kHost, plan_.constants.size());
          plan_.constants.push_back(op->attrs().get<Tensor>("value"));
          break;
        case OpKind::kRead:
          LowerRead(*op);
          break;
        case OpKind::kAssign: {
          const int variable = VariableIndex(*op);
          plan_.variables[variable].is_replaced = true;
          Deliver(*op, Storage::kNextVariable, devices_.run, variable);
          break;
        }
        case OpKind::kOutput:
          Deliver(*op, Storage::kResult, kHost, static_cast<int>(plan_.results.size()));
          plan_.results.push_back({op->symbol(), op->operands()[0]->type()});
          break;
        case OpKind::kPlugin:
          LowerKernel(*op);
      }
    }
  }

 private:
  // The first stream that a communication op asks for serves them all, on the run's device unless all are on the host.
  void ChooseCommunicationStream() {
    for (const Op* op = program_.first(); op != nullptr; op = op->next()) {
      if (!op->communicates()) continue;
      if (!IsPinnedToHost(*op)) communication_.device = devices_.run;
      if (communication_.number == 0) communication_.number = op->attrs().get("stream", 0);
    }
  }

  StreamId Placement(const Op& op) const {
    if (op.communicates()) return communication_;
    return {IsPinnedToHost(op) ? kHost : devices_.run, op.attrs().get("stream", 0)};
  }

  int StreamIndex(StreamId stream) {
    const auto found = std::find(plan_.streams.begin(), plan_.streams.end(), stream);
    if (found != plan_.streams.end()) return static_cast<int>(found - plan_.streams.begin());
    Require(plan_.streams.size() < kMaxStreams, "a program may use at most ", kMaxStreams, " streams");
    plan_.streams.push_back(stream);
    return static_cast<int>(plan_.streams.size()) - 1;
  }

  int NewStorage(Storage::Kind kind, int device, int64_t bytes, size_t index = -1) {
    plan_.storages.push_back({kind, device, bytes, static_cast<int>(index)});
    return static_cast<int>(plan_.storages.size()) - 1;
  }

  Slot& SlotOf(const Value& value, int device) { return slots_[value.serial()][device]; }

  int Define(const Value& value, Storage::Kind kind, int device, size_t index = -1) {
    return (SlotOf(value, device).ref = {NewStorage(kind, device, value.type().bytes(), index)}).storage;
  }

  int VariableIndex(const Op& op) {
    const auto [entry, is_new] = variables_.try_emplace(op.symbol(), plan_.variables.size(), -1);
    if (is_new) plan_.variables.push_back({entry->first, program_.module()->GetVariable(entry->first)->type()});
    return entry->second.first;
  }

  void LowerRead(const Op& op) {
    const int variable = VariableIndex(op);
    plan_.variables[variable].is_read = true;
    int& storage = variables_[op.symbol()].second;
    if (storage < 0) storage = Define(*op.results()[0], Storage::kVariable, devices_.run, variable);
    SlotOf(*op.results()[0], devices_.run).ref = {storage};
  }

  void AddCopy(const Op& user, StorageRef source, int destination) {
    const int from = plan_.storages[source.storage].device;
    const int to = plan_.storages[destination].device;
    const int32_t direction = from == to      ? TDM_DEVICE_TO_DEVICE
                              : from == kHost ? TDM_HOST_TO_DEVICE
                                              : TDM_DEVICE_TO_HOST;
    const StreamId stream =
        from == to ? StreamId{to, 0} : StreamId{kAccelerator, from == kHost ? kUploadStream : kDownloadStream};
    plan_.instructions.push_back({&user, StreamIndex(stream), {source}, {destination}});
    plan_.instructions.back().copy_direction = direction;
  }

  // Copies the value there if it is not there yet. A value with strides is only ever wanted where it is.
  const Slot& Fetch(const Value& value, int device, const Op& user) {
    if (SlotOf(value, device).present()) return SlotOf(value, device);
    const StorageRef source = SlotOf(value, 1 - device).ref;
    // A copy in each step would end a graph.
    if (value.producer()->kind() == OpKind::kConstant && devices_.at[device]->has_graphs() &&
        value.type().bytes() <= kMaxResidentConstantBytes) {
      Define(value, Storage::kConstant, device, plan_.storages[source.storage].index);
    } else {
      AddCopy(user, source, Define(value, Storage::kTemporary, device));
    }
    return SlotOf(value, device);
  }

  bool FillsItsStorage(const Value& value, int device) {
    const Slot& slot = SlotOf(value, device);
    return slot.strides.empty() && plan_.storages[slot.ref.storage].bytes == value.type().bytes();
  }

  // Gets the op's operand into a storage of this kind: by having it computed there if it can be, or else by a copy.
  void Deliver(const Op& op, Storage::Kind kind, int device, int index) {
    const Value& value = *op.operands()[0];
    const StorageRef ref = Fetch(value, device, op).ref;
    Storage& storage = plan_.storages[ref.storage];
    if (storage.kind == Storage::kTemporary && FillsItsStorage(value, device)) {
      storage.kind = kind;
      storage.index = index;
    } else {
      AddCopy(op, ref, NewStorage(kind, device, value.type().bytes(), index));
    }
  }

  // Operands that are not on the device yet will arrive dense.
  std::optional<PreparedKernel> Prepare(const TdmKernel& kernel, const Op& op, int device) {
    std::vector<const int64_t*> strides;
    strides.reserve(op.operands().size());
    for (const Value* operand : op.operands()) {
      const Shape& own = SlotOf(*operand, device).strides;
      strides.push_back(own.empty() ? nullptr : own.data());
    }
    return PrepareKernel(kernel, op, strides, devices_.at[device].get());
  }

  bool UsersAcceptSlot(const Value& value, int device) {
    if (SlotOf(value, device).strides.empty()) return true;
    return std::all_of(value.uses().begin(), value.uses().end(), [&](const Value::Use& use) {
      if (use.op->kind() != OpKind::kPlugin || Placement(*use.op).device != device) return false;
      if (use.op->operands().size() > kMaxOperandsWithStrides) return false;
      const TdmKernel* kernel = FindKernel(*use.op, devices_.at[device]->api());
      return kernel != nullptr && (kernel->flags & TDM_KERNEL_ACCEPTS_STRIDES) != 0 &&
             Prepare(*kernel, *use.op, device);
    });
  }

  // Each user is asked with all the strides settled so far, so the last to be asked has seen the final combination.
  bool TryViews(const Op& op, const PreparedKernel& kernel, int device) {
    if (kernel.views.empty() || op.has_effect()) return false;
    const std::vector<Value*>& results = op.results();
    for (size_t i = 0; i < results.size(); ++i) {
      const PreparedKernel::View& view = kernel.views[i];
      const Value& source = *op.operands()[view.operand];
      const StorageRef base = SlotOf(source, device).ref;
      const int64_t offset = results[i]->type().elements() == 0 ? 0 : view.offset * SizeOf(source.type().dtype);
      SlotOf(*results[i], device) = {{base.storage, base.offset + offset}, view.strides};
    }
    if (std::all_of(results.begin(), results.end(), [&](const Value* v) { return UsersAcceptSlot(*v, device); })) {
      return true;
    }
    for (const Value* result : results) SlotOf(*result, device) = {};
    return false;
  }

  void LowerKernel(const Op& op) {
    const StreamId stream = Placement(op);
    const Device& device = *devices_.at[stream.device];
    for (const Value* result : op.results()) {
      Require(IsKnown(result->type().shape), op, " has the type ", result->type(), ", which nothing settles");
      if (result->type().bytes() <= memory_bytes_[stream.device]) continue;
      Fail(Code::kResourceExhausted, op, " needs ", result->type().bytes(), " bytes for ", result->type(),
           ", but the device '", device.name(), "' has ", memory_bytes_[stream.device]);
    }
    Instruction instruction{&op, 0, {}, {}};
    for (const Value* operand : op.operands()) instruction.operands.push_back(Fetch(*operand, stream.device, op).ref);
    if (const TdmKernel* kernel = FindKernel(op, device.api()))
      instruction.kernel = Prepare(*kernel, op, stream.device);
    if (!instruction.kernel) {
      Fail(Code::kUnimplemented, op, ": the device '", device.name(), "' has no kernel for it on ",
           DescribeTypes(op.operands()), ", and it was not decomposed");
    }
    if (TryViews(op, *instruction.kernel, stream.device)) return;
    std::erase_if(instruction.kernel->overwrites, [&](const PreparedKernel::Overwrite& hint) {
      return !FillsItsStorage(*op.operands()[hint.operand], stream.device);
    });
    instruction.stream = StreamIndex(stream);
    for (const Value* result : op.results()) {
      instruction.results.push_back(Define(*result, Storage::kTemporary, stream.device));
    }
    if (instruction.kernel->workspace_bytes > 0) {
      instruction.workspace = NewStorage(Storage::kTemporary, stream.device, instruction.kernel->workspace_bytes);
    }
    plan_.instructions.push_back(std::move(instruction));
  }

  Plan& plan_;
  const Program& program_;
  const Devices& devices_;
  std::array<int64_t, 2> memory_bytes_ = {0, 0};
  StreamId communication_ = {kHost, 0};
  // By value and device.
  std::vector<std::array<Slot, 2>> slots_;
  // By name: its index, and the storage of its old value once that is read.
  absl::flat_hash_map<std::string, std::pair<int, int>> variables_;
};

}  // namespace

Plan LowerProgram(ModulePtr module, const Program& program, const Devices& devices) {
  Plan plan;
  plan.module = std::move(module);
  Lowering(plan, program, devices).Run();
  return plan;
}

}  // namespace tandem::core
