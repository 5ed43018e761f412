// Runs a body over tensors a tile at a time, so that what passes between its steps stays in the first-level cache. The
// steps are the loops of the unfused ops, which is why the results have the same bits.
#ifndef OPS_FUSED_TILED_PROGRAM_H_
#define OPS_FUSED_TILED_PROGRAM_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "ops/common/convert.h"
#include "ops/common/row_walk.h"
#include "ops/elementwise/loops.h"
#include "ops/fused/body.h"

namespace tandem {

class TiledProgram {
 public:
  // The results are dense and have this shape, and each input is read as of that shape with its `strides`.
  // None if a step has no loop, or an input is transposed, and so is better copied first.
  static std::optional<TiledProgram> Compile(const Body& body, const Shape& shape, const std::vector<Shape>& strides);

  // Ranges that start at multiples of this run fastest.
  int64_t tile() const { return tile_; }
  // A multiple of 64.
  int64_t scratch_bytes() const { return registers_start_ + register_count_ * register_bytes_; }
  // Whether the result may lie in the input's buffer.
  bool MayOverwrite(int result, int input) const;

  // Readies one thread's `scratch`. `others` are the inputs after the first, and then the results.
  void Start(const void* first_input, void* const* others, char* scratch) const;
  // Computes the elements `begin` to `end` - 1. Those `lookahead` further on, unless it is 0, are fetched meanwhile.
  void Run(int64_t begin, int64_t end, char* scratch, int64_t lookahead = 0) const;

 private:
  class Compiler;

  // Tiles are found by slot: first the inputs, then the results, then the registers.
  struct Instruction {
    std::vector<int> operands;
    int result = 0;
    // With neither a loop nor a conversion, it copies `element_bytes` for each element.
    ElementLoop loop = nullptr;
    Affine affine = {};
    std::optional<Conversion> conversion = {};
    int64_t element_bytes = 0;
  };

  // An input or a result.
  struct Port {
    DType dtype;
    // Of the last instruction that reads an input, or of the one that writes a result.
    int position = -1;
    // Only for an input that is not dense: how to find its elements, after how many they repeat, and their register.
    std::optional<RowWalk> walk = {};
    int64_t period = 0;
    int gathered = 0;
  };

  struct Constant {
    int slot;
    int64_t element_bytes;
    uint64_t bits;
  };

  // What a thread's scratch holds for each slot.
  struct Slot {
    char* base;
    char* tile;
    // For an input that is not dense, which of its elements `tile` has.
    int64_t phase;
    int64_t length;
  };

  void Gather(const Port& port, int64_t begin, int64_t length, Slot& slot, char* buffer) const;

  int input_count_ = 0;
  std::vector<Port> ports_;
  std::vector<Constant> constants_;
  std::vector<Instruction> instructions_;
  int64_t tile_ = 1;
  int register_count_ = 0;
  int64_t register_bytes_ = 0;
  int64_t registers_start_ = 0;
};

}  // namespace tandem

#endif  // OPS_FUSED_TILED_PROGRAM_H_
