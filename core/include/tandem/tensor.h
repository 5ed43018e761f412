// A dense, row-major tensor in host memory.
#ifndef TANDEM_TENSOR_H_
#define TANDEM_TENSOR_H_

#include <array>
#include <cstdlib>
#include <cstring>
#include <utility>
#include <vector>

#include "tandem/owner.h"
#include "tandem/type.h"

namespace tandem {

// Copies share their elements. Fill a tensor before handing it on, and treat it as constant from then on.
class Tensor {
 public:
  // An empty f32[0].
  Tensor() : type_{DType::kF32, {0}} {}

  // The elements are not initialised.
  explicit Tensor(Type type) : type_(std::move(type)) {
    type_.Validate();
    Require(IsKnown(type_.shape), "a tensor needs known dimensions, not ", type_);
    SetStrides();
    auto* memory = new Memory;
    owner_ = internal::Reference::Adopt(memory);
    data_ = memory->address = std::aligned_alloc(64, (bytes() / 64 + 1) * 64);
    if (data_ == nullptr) Fail(Code::kResourceExhausted, "no memory for a tensor of type ", type_);
  }

  static Tensor Zeros(Type type) {
    Tensor tensor(std::move(type));
    std::memset(tensor.data_, 0, tensor.bytes());
    return tensor;
  }

  // Converts `values` to the element type.
  static Tensor FromValues(Type type, const std::vector<double>& values) {
    Tensor tensor(std::move(type));
    Require(tensor.elements() == static_cast<int64_t>(values.size()), tensor.type_, " has ", tensor.elements(),
            " elements, but ", values.size(), " were given");
    VisitDType(tensor.dtype(), [&](auto zero) {
      using T = decltype(zero);
      for (size_t i = 0; i < values.size(); ++i) tensor.data<T>()[i] = static_cast<T>(values[i]);
    });
    return tensor;
  }

  template <class T>
  static Tensor Of(Shape shape, const std::vector<T>& values) {
    Tensor tensor(Type{DTypeOf<T>(), std::move(shape)});
    Require(tensor.elements() == static_cast<int64_t>(values.size()), tensor.type_, " has ", tensor.elements(),
            " elements, but ", values.size(), " were given");
    for (size_t i = 0; i < values.size(); ++i) tensor.data<T>()[i] = values[i];
    return tensor;
  }

  // Shares the memory if `owner` keeps it alive, and otherwise copies it.
  static Tensor FromDLPack(const DLTensor& source, TdmOwner* owner = nullptr) {
    Require(source.device.device_type == kDLCPU, "a DLPack tensor must be in host memory");
    Require(source.ndim >= 0 && source.ndim <= TDM_MAX_RANK, "a tensor has at most ", TDM_MAX_RANK, " dimensions");
    Type type{FromDLPack(source.dtype), Shape(source.shape, source.shape + source.ndim)};
    type.Validate();
    if (source.strides != nullptr && type.elements() > 0) {
      int64_t dense = 1;
      for (int i = source.ndim; i-- > 0; dense *= type.shape[i]) {
        Require(type.shape[i] == 1 || source.strides[i] == dense, "a DLPack tensor must be dense and row-major");
      }
    }
    void* data = static_cast<char*>(source.data) + source.byte_offset;
    if (owner != nullptr) return Tensor(std::move(type), data, internal::Reference::Share(owner));
    Tensor copy(std::move(type));
    if (copy.bytes() > 0) std::memcpy(copy.data_, data, copy.bytes());
    return copy;
  }

  // Valid while this object is alive and unchanged.
  DLTensor ToDLPack() const {
    const internal::DTypeFacts& facts = internal::Facts(dtype());
    const DLDataType element{facts.dlpack_code, static_cast<uint8_t>(facts.bytes * 8), 1};
    auto* const dims = const_cast<int64_t*>(shape().data());
    return {data_, {kDLCPU, 0}, type_.rank(), element, dims, const_cast<int64_t*>(strides_.data()), 0};
  }

  const Type& type() const { return type_; }
  DType dtype() const { return type_.dtype; }
  const Shape& shape() const { return type_.shape; }
  int64_t elements() const { return type_.elements(); }
  int64_t bytes() const { return type_.bytes(); }

  void* raw() const { return data_; }
  template <class T>
  T* data() const {
    Require(DTypeOf<T>() == dtype(), "a tensor of type ", type_, " was read as ", DTypeOf<T>());
    return static_cast<T*>(data_);
  }

  // The element at a row-major position.
  double at(int64_t index) const {
    return VisitDType(dtype(),
                      [&](auto zero) { return static_cast<double>(static_cast<decltype(zero)*>(data_)[index]); });
  }
  std::vector<double> values() const {
    std::vector<double> all(elements());
    for (size_t i = 0; i < all.size(); ++i) all[i] = at(static_cast<int64_t>(i));
    return all;
  }

  // Shares the elements.
  Tensor Reshaped(Shape shape) const {
    Require(ElementCount(shape) == elements(), "cannot reshape ", type_, " to ", shape);
    return Tensor(Type{dtype(), std::move(shape)}, data_, owner_);
  }

  // A copy of the block of this shape that starts at `offsets`.
  Tensor Block(const Shape& offsets, const Shape& block_shape) const {
    Tensor block(Type{dtype(), block_shape});
    ForEachRow(offsets, block, [](char* here, char* there, size_t count) { std::memcpy(there, here, count); });
    return block;
  }
  void SetBlock(const Shape& offsets, const Tensor& block) {
    ForEachRow(offsets, block, [](char* here, char* there, size_t count) { std::memcpy(here, there, count); });
  }

  // Equal types and equal bits.
  friend bool operator==(const Tensor& a, const Tensor& b) {
    return a.type_ == b.type_ &&
           (a.data_ == b.data_ || a.bytes() == 0 || std::memcmp(a.data_, b.data_, a.bytes()) == 0);
  }
  friend bool operator!=(const Tensor& a, const Tensor& b) { return !(a == b); }

 private:
  struct Memory final : internal::Counted {
    ~Memory() override { std::free(address); }
    void* address = nullptr;
  };

  Tensor(Type type, void* data, internal::Reference owner)
      : type_(std::move(type)), data_(data), owner_(std::move(owner)) {
    SetStrides();
  }

  // The product is unsigned, since it may overflow beside a dimension of 0.
  void SetStrides() {
    Require(type_.rank() <= TDM_MAX_RANK, "a tensor has at most ", TDM_MAX_RANK, " dimensions");
    uint64_t stride = 1;
    for (int i = type_.rank(); i-- > 0; stride *= type_.shape[i]) strides_[i] = static_cast<int64_t>(stride);
  }

  static DType FromDLPack(DLDataType element) {
    for (int i = 0; i < internal::kDTypeCount; ++i) {
      const internal::DTypeFacts& facts = internal::kDTypes[i];
      if (element.code == facts.dlpack_code && element.bits == facts.bytes * 8 && element.lanes == 1) {
        return static_cast<DType>(i);
      }
    }
    Fail(Code::kInvalidArgument, "unsupported DLPack element type: code ", element.code, ", ", element.bits, " bits");
  }

  void ForEachRow(const Shape& offsets, const Tensor& block, void (*copy)(char*, char*, size_t)) const {
    const int rank = type_.rank();
    bool fits = block.dtype() == dtype() && block.type_.rank() == rank && static_cast<int>(offsets.size()) == rank;
    for (int i = 0; fits && i < rank; ++i) fits = offsets[i] >= 0 && offsets[i] <= shape()[i] - block.shape()[i];
    Require(fits, "a block of type ", block.type_, " at ", offsets, " does not lie inside ", type_);
    if (block.elements() == 0) return;
    const Shape strides = DenseStrides(shape());
    const int64_t row_length = rank == 0 ? 1 : block.shape().back();
    const int64_t rows = block.elements() / row_length;
    const int64_t size = SizeOf(dtype());
    for (int64_t row = 0; row < rows; ++row) {
      int64_t start = rank == 0 ? 0 : offsets.back();
      int64_t rest = row;
      for (int i = rank - 2; i >= 0; --i) {
        start += (offsets[i] + rest % block.shape()[i]) * strides[i];
        rest /= block.shape()[i];
      }
      copy(static_cast<char*>(data_) + start * size, static_cast<char*>(block.data_) + row * row_length * size,
           row_length * size);
    }
  }

  Type type_;
  // DLPack asks for these even of a dense tensor.
  std::array<int64_t, TDM_MAX_RANK> strides_ = {1};
  void* data_ = nullptr;
  internal::Reference owner_;
};

}  // namespace tandem

#endif  // TANDEM_TENSOR_H_
