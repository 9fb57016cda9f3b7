// Tensor, the array type that all of gruve uses.

#ifndef GRUVE_TENSOR_TENSOR_H_
#define GRUVE_TENSOR_TENSOR_H_

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "gruve/tensor/data_type.h"
#include "gruve/tensor/dims.h"

namespace gruve {

// A typed, strided view of memory, which it either shares or borrows.
//
// Like a span, a Tensor is a handle: a copy sees the same elements, and `const` protects only the
// handle. Any number of threads may read the elements while none writes them.
class Tensor {
 public:
  // The most that one tensor may allocate.
  static constexpr int64_t kMaxBytes = int64_t{1} << 32;

  // Constructs an undefined tensor.
  Tensor() = default;

  // Returns a tensor that is packed, zeroed and aligned to 64 bytes.
  static absl::StatusOr<Tensor> Allocate(DataType type, const Shape& sizes);
  // Returns a packed copy of `bytes`. Checks that their count matches `sizes` before it allocates.
  static absl::StatusOr<Tensor> FromBytes(DataType type, const Shape& sizes,
                                          std::string_view bytes);
  // `data` must be aligned for `type`, and outlive the result and all its views.
  static Tensor Borrow(DataType type, const Dims& dims, const void* data) {
    return {type, dims, static_cast<std::byte*>(const_cast<void*>(data)), nullptr};
  }

  bool IsDefined() const { return dims_.IsDefined(); }
  DataType type() const { return type_; }
  const Dims& dims() const { return dims_; }
  int rank() const { return dims_.rank(); }
  int64_t size(int axis) const { return dims_.size(axis); }
  Shape shape() const { return dims_.Sizes(); }
  int64_t element_count() const { return dims_.element_count(); }
  int64_t byte_count() const { return element_count() * ElementBytes(type_); }

  // Points to the first element. T must match type(), and is uint8_t for bool elements.
  template <typename T = std::byte>
  T* data() const {
    return reinterpret_cast<T*>(data_);
  }
  // These return all the elements. The tensor must be fully packed.
  template <typename T>
  std::span<T> values() const {
    return {data<T>(), static_cast<size_t>(element_count())};
  }
  std::string_view bytes() const { return {data<char>(), static_cast<size_t>(byte_count())}; }

  // Returns another view of the same memory, from `offset` elements on. It must stay in bounds.
  Tensor View(const Dims& dims, int64_t offset = 0) const {
    return {type_, dims, data_ + offset * ElementBytes(type_), owner_};
  }
  // Returns a view of the indices [start, start + count) of `axis`.
  Tensor Slice(int axis, int64_t start, int64_t count) const {
    return View(dims_.With(axis, count, dims_.stride(axis)), start * dims_.stride(axis));
  }
  // Returns a view of one index of `axis`, without that axis.
  Tensor At(int64_t index, int axis = 0) const {
    return View(dims_.Without(axis), index * dims_.stride(axis));
  }
  Tensor Transposed(const Shape& order) const { return View(dims_.Permuted(order)); }

  // Returns text such as "float32 [20,1,33]".
  std::string Describe() const;

 private:
  Tensor(DataType type, const Dims& dims, std::byte* data, std::shared_ptr<void> owner)
      : type_(type), dims_(dims), data_(data), owner_(std::move(owner)) {}

  DataType type_ = DataType::kFloat32;
  Dims dims_;
  std::byte* data_ = nullptr;
  std::shared_ptr<void> owner_;
};

// Returns the packed dims of `sizes`. Fails unless they take exactly `byte_count` bytes as `type`.
absl::StatusOr<Dims> DimsOfBytes(DataType type, const Shape& sizes, size_t byte_count);

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

using NamedTensors = std::vector<NamedTensor>;

// Returns the first tensor called `name`, or null.
const Tensor* FindTensor(std::span<const NamedTensor> tensors, std::string_view name);

}  // namespace gruve

#endif  // GRUVE_TENSOR_TENSOR_H_
