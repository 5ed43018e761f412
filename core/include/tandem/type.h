// Element types, shapes and tensor types.
#ifndef TANDEM_TYPE_H_
#define TANDEM_TYPE_H_

#include <cstdint>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "tandem/error.h"
#include "tandem/half.h"

namespace tandem {

// In the order of TDM_BOOL to TDM_F64.
enum class DType : int32_t { kBool, kI8, kU8, kI16, kI32, kU32, kI64, kU64, kF16, kBF16, kF32, kF64 };

namespace internal {

struct DTypeFacts {
  const char* name;
  const char* long_name;
  uint8_t dlpack_code;
  uint8_t bytes;
};

inline constexpr int kDTypeCount = 12;
// Hidden, or all plugins would share the first one's table, which an older SDK may have made shorter.
[[gnu::visibility("hidden")]] inline constexpr DTypeFacts kDTypes[kDTypeCount] = {
    {"bool", "bool", kDLBool, 1},       {"i8", "int8", kDLInt, 1},       {"u8", "uint8", kDLUInt, 1},
    {"i16", "int16", kDLInt, 2},        {"i32", "int32", kDLInt, 4},     {"u32", "uint32", kDLUInt, 4},
    {"i64", "int64", kDLInt, 8},        {"u64", "uint64", kDLUInt, 8},   {"f16", "float16", kDLFloat, 2},
    {"bf16", "bfloat16", kDLBfloat, 2}, {"f32", "float32", kDLFloat, 4}, {"f64", "float64", kDLFloat, 8},
};

[[noreturn, gnu::noinline]] inline void FailOnNewer(DType dtype) {
  Fail(Code::kUnimplemented, "element type number ", static_cast<int>(dtype),
       " is unknown to the headers that this code was built with; rebuild it");
}

inline const DTypeFacts& Facts(DType dtype) {
  if (dtype < DType::kBool || static_cast<int>(dtype) >= kDTypeCount) FailOnNewer(dtype);
  return kDTypes[static_cast<int>(dtype)];
}

}  // namespace internal

inline std::string ToString(DType dtype) { return internal::Facts(dtype).name; }
inline int64_t SizeOf(DType dtype) { return internal::Facts(dtype).bytes; }
inline bool IsFloat(DType dtype) { return dtype >= DType::kF16 && dtype <= DType::kF64; }
inline bool IsInteger(DType dtype) { return dtype >= DType::kI8 && dtype <= DType::kU64; }

// Accepts "f32" and "float32" alike, and "uint16", which is PaddlePaddle's spelling of bfloat16.
inline DType ParseDType(std::string_view name) {
  if (name == "uint16") return DType::kBF16;
  for (int i = 0; i < internal::kDTypeCount; ++i) {
    if (name == internal::kDTypes[i].name || name == internal::kDTypes[i].long_name) return static_cast<DType>(i);
  }
  Fail(Code::kInvalidArgument, "unknown element type '", name,
       "'; use bool, i8, u8, i16, i32, u32, i64, u64, f16, bf16, f32 or f64");
}

// Calls `visit` with a zero of the C++ type that stores `dtype`.
template <class Visitor>
decltype(auto) VisitDType(DType dtype, Visitor&& visit) {
  // clang-format off
  switch (dtype) {
    case DType::kBool: return visit(bool{});
    case DType::kI8: return visit(int8_t{});
    case DType::kU8: return visit(uint8_t{});
    case DType::kI16: return visit(int16_t{});
    case DType::kI32: return visit(int32_t{});
    case DType::kU32: return visit(uint32_t{});
    case DType::kI64: return visit(int64_t{});
    case DType::kU64: return visit(uint64_t{});
    case DType::kF16: return visit(Float16{});
    case DType::kBF16: return visit(BFloat16{});
    case DType::kF32: return visit(float{});
    case DType::kF64: return visit(double{});
  }
  // clang-format on
  internal::FailOnNewer(dtype);
}

template <class T>
constexpr DType DTypeOf() {
  constexpr bool kMatches[] = {std::is_same_v<T, bool>,     std::is_same_v<T, int8_t>,   std::is_same_v<T, uint8_t>,
                               std::is_same_v<T, int16_t>,  std::is_same_v<T, int32_t>,  std::is_same_v<T, uint32_t>,
                               std::is_same_v<T, int64_t>,  std::is_same_v<T, uint64_t>, std::is_same_v<T, Float16>,
                               std::is_same_v<T, BFloat16>, std::is_same_v<T, float>,    std::is_same_v<T, double>};
  int index = 0;
  while (!kMatches[index]) ++index;
  return static_cast<DType>(index);
}

using Shape = std::vector<int64_t>;

// A dimension that the feeds, or a message at run time, will settle.
inline constexpr int64_t kUnknownDim = TDM_UNKNOWN_DIM;

inline bool IsKnown(const Shape& shape) {
  for (const int64_t dim : shape) {
    if (dim == kUnknownDim) return false;
  }
  return true;
}

// kUnknownDim if a dimension is unknown.
inline int64_t ElementCount(const Shape& shape) {
  int64_t count = 1;
  for (const int64_t dim : shape) {
    if (dim == kUnknownDim) return kUnknownDim;
    Require(!__builtin_mul_overflow(count, dim, &count), "the shape ", shape, " has too many elements");
  }
  return count;
}

// Whether the two can turn out equal.
inline bool Compatible(int64_t a, int64_t b) { return a == b || a == kUnknownDim || b == kUnknownDim; }
inline bool Compatible(const Shape& a, const Shape& b) {
  if (a.size() != b.size()) return false;
  for (size_t i = 0; i < a.size(); ++i) {
    if (!Compatible(a[i], b[i])) return false;
  }
  return true;
}

// Row-major, in elements.
inline Shape DenseStrides(const Shape& shape) {
  Shape strides(shape.size(), 1);
  for (size_t i = shape.size(); i > 1; --i) strides[i - 2] = strides[i - 1] * shape[i - 1];
  return strides;
}

// Turns an axis that may count from the end into one that counts from the start.
inline int NormalizeAxis(int64_t axis, int rank) {
  Require(axis >= -rank && axis < rank, "axis ", axis, " is out of range for ", rank, " dimensions");
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

struct Type {
  DType dtype = DType::kF32;
  Shape shape;

  int rank() const { return static_cast<int>(shape.size()); }
  int64_t elements() const { return ElementCount(shape); }
  int64_t bytes() const { return elements() * SizeOf(dtype); }

  // Throws unless the type is within Tandem's limits. No product of a valid type's dimensions overflows.
  void Validate() const {
    Require(dtype >= DType::kBool && dtype <= DType::kF64, "unknown element type number ", static_cast<int>(dtype));
    Require(shape.size() <= TDM_MAX_RANK, "a tensor has at most ", TDM_MAX_RANK, " dimensions, not ", shape.size());
    int64_t bound = 16;
    for (const int64_t dim : shape) {
      Require(dim >= kUnknownDim, "the shape ", shape, " has a negative dimension");
      Require(dim <= 0 || !__builtin_mul_overflow(bound, dim, &bound), "the shape ", shape, " has too many elements");
    }
  }

  TdmType c() const { return {static_cast<int32_t>(dtype), rank(), shape.data()}; }
  static Type FromC(TdmType type) { return {static_cast<DType>(type.dtype), Shape(type.dims, type.dims + type.rank)}; }

  friend bool operator==(const Type& a, const Type& b) { return a.dtype == b.dtype && a.shape == b.shape; }
  friend bool operator!=(const Type& a, const Type& b) { return !(a == b); }
};

inline bool Compatible(const Type& a, const Type& b) { return a.dtype == b.dtype && Compatible(a.shape, b.shape); }

// As the text IR spells it: f32[4,?].
inline std::string ToString(const Type& type) {
  std::string text = ToString(type.dtype) + "[";
  for (size_t i = 0; i < type.shape.size(); ++i) {
    if (i > 0) text += ',';
    text += type.shape[i] == kUnknownDim ? "?" : std::to_string(type.shape[i]);
  }
  return text + "]";
}

}  // namespace tandem

#endif  // TANDEM_TYPE_H_
