#include "ops/fused/nvrtc/generator.h"

#include <nvrtc.h>

#include <algorithm>
#include <bit>
#include <memory>
#include <unordered_map>

#include "ops/common/broadcast.h"
#include "ops/common/copy.h"
#include "ops/elementwise/analysis.h"
#include "ops/elementwise/cuda/map.h"
#include "ops/fused/body.h"

namespace tandem::cuda {
namespace {

struct Header {
  const char* name;
  const char* text;
};

constexpr Header kHeaders[] = {
#include "ops/fused/nvrtc/headers.inc"
    // prelude.h stands in for these.
    {"cmath", ""},       {"cstdint", ""},           {"cstring", ""},       {"limits", ""},
    {"type_traits", ""}, {"ops/cuda/device.h", ""}, {"tandem/type.h", ""},
};

const char* TypeName(Value value) {
  constexpr const char* kNames[] = {"bool",    "int8_t",   "uint8_t", "int16_t",  "int32_t", "uint32_t",
                                    "int64_t", "uint64_t", "Float16", "BFloat16", "float",   "double"};
  return kNames[static_cast<int>(value.dtype())];
}

// A dimension of the results, with each operand's stride along it.
struct Axis {
  int64_t size;
  Shape strides;
};

// From the row outwards, merged wherever all operands allow. There is at least one.
std::vector<Axis> AxesOf(Op op, std::vector<Shape> strides) {
  const Shape shape = op.result().shape();
  for (int i = 0; i < op.operand_count(); ++i) strides[i] = BroadcastStrides(op.operand(i).shape(), strides[i], shape);
  std::vector<Axis> axes;
  for (size_t axis = shape.size(); axis-- > 0;) {
    if (shape[axis] == 1) continue;
    Axis next{shape[axis], {}};
    for (const Shape& of_operand : strides) next.strides.push_back(of_operand[axis]);
    const auto follows = [&](int64_t outer, int64_t inner) { return outer == inner * axes.back().size; };
    if (!axes.empty() && std::ranges::equal(next.strides, axes.back().strides, follows)) {
      axes.back().size *= next.size;
    } else {
      axes.push_back(std::move(next));
    }
  }
  if (axes.empty()) axes.push_back({1, Shape(strides.size(), 0)});
  return axes;
}

// Sizes and strides are constants in the source, so its divisions become multiplications.
class Writer {
 public:
  Writer(Op op, std::vector<Axis> axes) : body_(op), axes_(std::move(axes)) {
    const auto is_half = [](Value value) { return SizeOf(value.dtype()) == 2; };
    pack_ = std::ranges::any_of(body_.inputs, is_half) || std::ranges::any_of(body_.outputs, is_half) ? 8 : 4;
  }

  std::optional<GeneratedKernel> Write() {
    const int64_t items = WritePlace();
    for (size_t i = 0; i < body_.inputs.size(); ++i) WriteLoad(i);
    for (const Op step : body_.steps) {
      const std::string expression = Expression(step);
      if (expression.empty()) return std::nullopt;
      Define(step.result(), expression);
    }
    size_t buffer = body_.inputs.size();
    for (const Value output : body_.outputs) {
      Line("StoreStep<", TypeName(output), ">(", names_.at(output), ", buffers[", buffer++, "], at, count);");
    }
    return GeneratedKernel{
        Str("TANDEM_DEVICE void Run(void* const* buffers) {\n", "  for (int64_t item = FirstItem(); item < ", items,
            "; item += ItemStride()) {\n", text_, "  }\n}\n"),
        items};
  }

 private:
  template <class... Parts>
  void Line(const Parts&... parts) {
    text_ += Str("    ", parts..., "\n");
  }

  void Define(Value value, const std::string& expression) {
    const std::string name = Str("v", names_.size());
    Line("[[maybe_unused]] const auto ", name, " = ", expression, ";");
    names_[value] = name;
  }

  // Defines the index along each axis, the place `at` in the results, and the `count` of elements. Returns the items.
  int64_t WritePlace() {
    const int64_t row = axes_[0].size;
    int64_t items = (row + pack_ - 1) / pack_;
    Line("const int64_t i0 = item", axes_.size() > 1 ? Str(" % ", items) : "", " * ", pack_, ";");
    Line("const int count = ", row % pack_ == 0 ? "" : Str("i0 + ", pack_, " > ", row, " ? ", row % pack_, " : "),
         pack_, ";");
    std::string at = "i0";
    int64_t elements = row;
    for (size_t axis = 1; axis < axes_.size(); ++axis) {
      Line("const int64_t i", axis, " = item / ", items, axis + 1 < axes_.size() ? Str(" % ", axes_[axis].size) : "",
           ";");
      at += Str(" + i", axis, " * ", elements);
      items *= axes_[axis].size;
      elements *= axes_[axis].size;
    }
    Line("const int64_t at = ", at, ";");
    return items;
  }

  void WriteLoad(size_t operand) {
    std::string at = "0";
    for (size_t axis = 0; axis < axes_.size(); ++axis) at += Str(" + i", axis, " * ", axes_[axis].strides[operand]);
    const Value input = body_.inputs[operand];
    Define(input, Str("LoadStep<", TypeName(input), ", ", pack_, ">(buffers[", operand, "], ", at, ", count, ",
                      axes_[0].strides[operand], ")"));
  }

  // Empty if there is no step for the op.
  std::string Expression(Op step) const {
    const char* type = TypeName(step.result());
    const auto operand = [&](int index) { return names_.at(step.operand(index)); };
    if (step.is("fill_constant")) {
      return Str("FillStep<", type, ", ", pack_, ">(", ElementBits(step.attr("value"), step.result().dtype()), "UL)");
    }
    if (step.is("stop_gradient")) return operand(0);
    if (step.is("cast")) return Str("CastStep<", type, ">(", operand(0), ")");
    if (step.is("select")) return Str("SelectStep(", operand(0), ", ", operand(1), ", ", operand(2), ")");
    const auto* known =
        std::ranges::find_if(kElementOps, [&](const auto& entry) { return entry.first == step.name(); });
    if (known == std::end(kElementOps)) return "";
    const Affine affine = known->second == ElementOp::kScale ? AffineAttributes(step) : Affine{0, 0};
    return Str("MapStep<", type, ">(", static_cast<int>(known->second), " /* ", step.name(), " */, ",
               std::bit_cast<uint64_t>(affine.scale), "UL, ", std::bit_cast<uint64_t>(affine.bias), "UL, ", operand(0),
               ", ", operand(step.operand_count() - 1), ")");
  }

  Body body_;
  std::vector<Axis> axes_;
  // Elements for each thread, so that the narrowest floats move 16 bytes at a time.
  int pack_;
  std::unordered_map<Value, std::string> names_;
  std::string text_;
};

void Check(nvrtcResult result, const char* call) {
  if (result != NVRTC_SUCCESS) Fail(Code::kInternal, call, " failed: ", nvrtcGetErrorString(result));
}

std::string LogOf(nvrtcProgram program) {
  size_t bytes = 0;
  Check(nvrtcGetProgramLogSize(program, &bytes), "nvrtcGetProgramLogSize");
  std::vector<char> log(bytes + 1);
  Check(nvrtcGetProgramLog(program, log.data()), "nvrtcGetProgramLog");
  return log.data();
}

// The newest that NVRTC knows, and that is no newer than the GPU's.
int NewestKnownArchitecture(int compute_capability) {
  int count = 0;
  Check(nvrtcGetNumSupportedArchs(&count), "nvrtcGetNumSupportedArchs");
  std::vector<int> known(count);
  Check(nvrtcGetSupportedArchs(known.data()), "nvrtcGetSupportedArchs");
  std::erase_if(known, [&](int each) { return each > compute_capability; });
  Require(!known.empty(), "NVRTC cannot compile for sm_", compute_capability);
  return std::ranges::max(known);
}

}  // namespace

std::optional<GeneratedKernel> Generate(Op op, const std::vector<Shape>& strides) {
  if (op.result().type().elements() == 0) return GeneratedKernel{"", 0};
  std::vector<Axis> axes = AxesOf(op, strides);
  if (std::ranges::max(axes[0].strides) > 1) return std::nullopt;
  return Writer(op, std::move(axes)).Write();
}

std::string CompileToCubin(const std::string& source, int buffer_count, int compute_capability) {
  const std::string whole =
      Str("#include \"ops/fused/nvrtc/prelude.h\"\n#include \"ops/fused/nvrtc/steps.h\"\n",
          "namespace tandem::cuda {\n", source, "struct Pointers { void* at[", buffer_count + 1, "]; };\n",
          "extern \"C\" __global__ void __launch_bounds__(", kGeneratedBlockThreads, ") ", kEntryName,
          "(const __grid_constant__ Pointers pointers) {\n", "  if (*static_cast<unsigned int*>(pointers.at[",
          buffer_count, "]) == 0) Run(pointers.at);\n}\n}\n");
  std::vector<const char*> names;
  std::vector<const char*> texts;
  for (const Header& header : kHeaders) {
    names.push_back(header.name);
    texts.push_back(header.text);
  }
  nvrtcProgram raw = nullptr;
  Check(nvrtcCreateProgram(&raw, whole.c_str(), "fused.cu", std::size(kHeaders), texts.data(), names.data()),
        "nvrtcCreateProgram");
  const std::shared_ptr<_nvrtcProgram> program(raw, [](nvrtcProgram done) { nvrtcDestroyProgram(&done); });
  const int known = NewestKnownArchitecture(compute_capability);
  const std::string architecture = Str("--gpu-architecture=", known == compute_capability ? "sm_" : "compute_", known);
  const char* options[] = {architecture.c_str(), "--std=c++20", "--fmad=false", "--device-as-default-execution-space"};
  if (const nvrtcResult result = nvrtcCompileProgram(raw, std::size(options), options); result != NVRTC_SUCCESS) {
    Fail(Code::kInternal, "NVRTC cannot compile the fused kernel: ", nvrtcGetErrorString(result), "\n", LogOf(raw));
  }
  size_t bytes = 0;
  const bool is_ptx = known != compute_capability;
  Check((is_ptx ? nvrtcGetPTXSize : nvrtcGetCUBINSize)(raw, &bytes), "measuring the compiled kernel");
  std::string code(bytes, '\0');
  Check((is_ptx ? nvrtcGetPTX : nvrtcGetCUBIN)(raw, code.data()), "reading the compiled kernel");
  return code;
}

}  // namespace tandem::cuda
