#include "ops/fused/tiled_program.h"

#include <algorithm>
#include <unordered_map>
#include <utility>

#include "ops/common/copy.h"
#include "ops/common/tasks.h"
#include "ops/elementwise/op_loop.h"

namespace tandem {
namespace {

// Eight tiles of f32 fill a first-level cache of 32 KiB.
constexpr int64_t kMostTileElements = 1024;

int64_t WholeCacheLines(int64_t bytes) { return DivideRoundingUp(bytes, 64) * 64; }

// The bytes need not exist.
void Prefetch(const char* base, int64_t offset, int64_t bytes) {
  const uintptr_t first = reinterpret_cast<uintptr_t>(base) + offset;
  for (int64_t at = 0; at < bytes; at += 64) __builtin_prefetch(reinterpret_cast<const void*>(first + at), 0, 2);
}

// After how many elements a broadcast input repeats.
int64_t Period(const RowWalk& walk) {
  int64_t period = 1;
  int64_t elements = 1;
  for (const RowWalk::Dimension& dimension : walk.dimensions()) {
    elements *= dimension.size;
    if (dimension.strides[0] != 0) period = elements;
  }
  return std::max<int64_t>(period, 1);
}

}  // namespace

class TiledProgram::Compiler {
 public:
  Compiler(const Body& body, TiledProgram& program) : body_(body), program_(program) {
    program.input_count_ = static_cast<int>(body.inputs.size());
    for (const Value input : body.inputs) slots_[input] = AddPort(input);
    for (const Value output : body.outputs) {
      const int port = AddPort(output);
      const bool is_computed = output.producer().operand_count() > 0;
      if (!is_computed || !slots_.emplace(output, port).second) copies_.emplace_back(output, port);
    }
  }

  bool LayOutInputs(const Shape& shape, const std::vector<Shape>& strides) {
    program_.tile_ = std::clamp<int64_t>(ElementCount(shape), 1, kMostTileElements);
    int64_t row = 1;
    for (int i = 0; i < program_.input_count_; ++i) {
      RowWalk walk(shape, {strides[i]});
      if (walk.step(0) > 1) return false;
      if (walk.dimensions().size() == 1 && walk.step(0) == 1) continue;
      Port& port = program_.ports_[i];
      port.period = Period(walk);
      port.walk = std::move(walk);
      port.gathered = NewRegister();
      if (port.period <= program_.tile_) row = std::max(row, port.period);
    }
    // Tiles of whole rows all see the same elements of a broadcast row, which is then gathered once.
    program_.tile_ -= program_.tile_ % row;
    return true;
  }

  bool EmitSteps() {
    for (const Op step : body_.steps) {
      if (step.is("fill_constant")) {
        AddConstant(step);
      } else if (!EmitStep(step)) {
        return false;
      }
    }
    for (const auto& [value, port] : copies_) EmitConversion(slots_.at(value), value.dtype(), port, value.dtype());
    program_.register_bytes_ = WholeCacheLines(program_.tile_ * widest_);
    program_.registers_start_ = WholeCacheLines((PortCount() + program_.register_count_) * int64_t{sizeof(Slot)});
    return true;
  }

 private:
  int PortCount() const { return static_cast<int>(program_.ports_.size()); }

  int AddPort(Value value) {
    program_.ports_.push_back({value.dtype()});
    widest_ = std::max(widest_, SizeOf(value.dtype()));
    return PortCount() - 1;
  }

  int NewRegister() { return PortCount() + program_.register_count_++; }

  int TakeRegister(DType dtype) {
    widest_ = std::max(widest_, SizeOf(dtype));
    if (free_.empty()) return NewRegister();
    const int slot = free_.back();
    free_.pop_back();
    return slot;
  }

  void AddConstant(Op fill) {
    const DType dtype = fill.result().dtype();
    const Constant constant{NewRegister(), SizeOf(dtype), ElementBits(fill.attr("value"), dtype)};
    widest_ = std::max(widest_, SizeOf(dtype));
    slots_[fill.result()] = constant.slot;
    program_.constants_.push_back(constant);
  }

  void Emit(Instruction instruction) {
    const int position = static_cast<int>(program_.instructions_.size());
    for (const int slot : instruction.operands) {
      if (slot < program_.input_count_) program_.ports_[slot].position = position;
    }
    if (instruction.result < PortCount()) program_.ports_[instruction.result].position = position;
    program_.instructions_.push_back(std::move(instruction));
  }

  void EmitConversion(int from, DType from_type, int to, DType to_type) {
    Instruction instruction{.operands = {from}, .result = to, .element_bytes = SizeOf(to_type)};
    if (from_type != to_type) instruction.conversion = Conversion(from_type, to_type);
    Emit(std::move(instruction));
  }

  bool EmitStep(Op step) {
    const Value result = step.result();
    if (!slots_.contains(result)) {
      slots_[result] = TakeRegister(result.dtype());
      uses_left_[result] = result.use_count();
    }
    if (step.is("cast") || step.is("stop_gradient")) {
      EmitConversion(slots_.at(step.operand(0)), step.operand(0).dtype(), slots_.at(result), result.dtype());
    } else if (const OpLoop loop = FindOpLoop(step); loop.loop != nullptr) {
      EmitLoop(step, loop);
    } else {
      return false;
    }
    for (const Value operand : step.operands()) {
      const auto left = uses_left_.find(operand);
      if (left != uses_left_.end() && --left->second == 0) free_.push_back(slots_.at(operand));
    }
    return true;
  }

  // Narrow types are widened for the loop and rounded after it, as the unfused op does.
  void EmitLoop(Op step, const OpLoop& loop) {
    std::vector<int> widened;
    const auto in_loop = [&](Value value, DType dtype) {
      return value.dtype() == dtype ? slots_.at(value) : widened.emplace_back(TakeRegister(dtype));
    };
    std::vector<int> operands;
    for (int i = 0; i < step.operand_count(); ++i) {
      const Value operand = step.operand(i);
      const int slot = operands.emplace_back(in_loop(operand, loop.types[i]));
      if (slot != slots_.at(operand)) EmitConversion(slots_.at(operand), operand.dtype(), slot, loop.types[i]);
    }
    const Value result = step.result();
    const int slot = in_loop(result, loop.types.back());
    Emit({.operands = std::move(operands), .result = slot, .loop = loop.loop, .affine = loop.affine});
    if (slot != slots_.at(result)) EmitConversion(slot, loop.types.back(), slots_.at(result), result.dtype());
    free_.insert(free_.end(), widened.begin(), widened.end());
  }

  const Body& body_;
  TiledProgram& program_;
  std::unordered_map<Value, int> slots_;
  // Of the values that lie in registers which may be used again.
  std::unordered_map<Value, int> uses_left_;
  std::vector<int> free_;
  // The results that no step writes, with their slots.
  std::vector<std::pair<Value, int>> copies_;
  int64_t widest_ = 1;
};

std::optional<TiledProgram> TiledProgram::Compile(const Body& body, const Shape& shape,
                                                  const std::vector<Shape>& strides) {
  TiledProgram program;
  Compiler compiler(body, program);
  if (!compiler.LayOutInputs(shape, strides) || !compiler.EmitSteps()) return std::nullopt;
  return program;
}

bool TiledProgram::MayOverwrite(int result, int input) const {
  const Port& written = ports_[input_count_ + result];
  const Port& read = ports_[input];
  return !read.walk && read.dtype == written.dtype && read.position <= written.position;
}

void TiledProgram::Start(const void* first_input, void* const* others, char* scratch) const {
  auto* slots = reinterpret_cast<Slot*>(scratch);
  for (size_t i = 0; i < ports_.size(); ++i) {
    slots[i] = {static_cast<char*>(i == 0 ? const_cast<void*>(first_input) : others[i - 1]), nullptr, 0, 0};
  }
  for (int i = 0; i < register_count_; ++i) {
    slots[ports_.size() + i].tile = scratch + registers_start_ + i * register_bytes_;
  }
  for (const Constant& constant : constants_) {
    CopyRun(constant.element_bytes, tile_, &constant.bits, 0, slots[constant.slot].tile, 1);
  }
}

void TiledProgram::Gather(const Port& port, int64_t begin, int64_t length, Slot& slot, char* buffer) const {
  const int64_t phase = begin % port.period;
  if (phase == slot.phase && length <= slot.length) return;
  slot = {slot.base, buffer, phase, length};
  const int64_t size = SizeOf(port.dtype);
  const int64_t step = port.walk->step(0);
  port.walk->ForEachRun(begin, begin + length, [&](const RowWalk::Offsets& at, int64_t count) {
    if (count == length && step == 1) {
      slot.tile = slot.base + at[0] * size;
      return;
    }
    CopyRun(size, count, slot.base + at[0] * size, step, buffer, 1);
    buffer += count * size;
  });
}

void TiledProgram::Run(int64_t begin, int64_t end, char* scratch, int64_t lookahead) const {
  auto* slots = reinterpret_cast<Slot*>(scratch);
  for (; begin < end; begin += tile_) {
    const int64_t length = std::min(tile_, end - begin);
    for (size_t i = 0; i < ports_.size(); ++i) {
      const Port& port = ports_[i];
      if (port.walk) {
        Gather(port, begin, length, slots[i], slots[port.gathered].tile);
      } else {
        const int64_t size = SizeOf(port.dtype);
        slots[i].tile = slots[i].base + begin * size;
        // The first input is the caller's to have in the cache.
        if (lookahead > 0 && slots[i].base != slots[0].base) Prefetch(slots[i].tile, lookahead * size, length * size);
      }
    }
    for (const Instruction& instruction : instructions_) {
      const void* in[kMostLoopOperands] = {};
      for (size_t i = 0; i < instruction.operands.size(); ++i) in[i] = slots[instruction.operands[i]].tile;
      char* out = slots[instruction.result].tile;
      if (instruction.loop != nullptr) {
        instruction.loop(length, in, out, instruction.affine);
      } else if (instruction.conversion) {
        (*instruction.conversion)(in[0], out, length);
      } else if (out != in[0]) {
        CopyRun(instruction.element_bytes, length, in[0], 1, out, 1);
      }
    }
  }
}

}  // namespace tandem
