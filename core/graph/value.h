// The tensors of a plan, and the memory that they refer to while the plan runs.

#ifndef GRUVE_GRAPH_VALUE_H_
#define GRUVE_GRAPH_VALUE_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "gruve/tensor/scratch.h"
#include "gruve/tensor/tensor.h"

namespace gruve {

class Profile;

// One row's view of a buffer or of a constant. A default Value stands for an absent input.
struct Value {
  DataType type = DataType::kFloat32;
  Dims dims;
  // The offset counts elements from the start of the row's buffer, or of `storage`.
  int64_t offset = 0;
  int buffer = -1;
  std::shared_ptr<const Tensor> storage;
  // A weight is a constant that is the same in every plan, so its packed form can be shared.
  bool is_weight = false;

  static Value Constant(const Tensor& tensor) {
    return {tensor.type(), tensor.dims(), 0, -1, std::make_shared<const Tensor>(tensor)};
  }

  bool is_present() const { return dims.IsDefined(); }
  bool is_constant() const { return storage != nullptr; }
  // Whether it is a constant whose elements have been freed: see Graph::released_weights.
  bool is_released() const { return is_weight && !storage->IsDefined(); }
  // Requires is_constant(). Returns an undefined tensor if is_released().
  Tensor constant() const { return storage->IsDefined() ? storage->View(dims, offset) : Tensor(); }

  int rank() const { return dims.rank(); }
  int64_t size(int axis) const { return dims.size(axis); }
  Shape shape() const { return dims.Sizes(); }
  int64_t element_count() const { return dims.element_count(); }
  int64_t byte_count() const { return element_count() * ElementBytes(type); }
  std::string Describe() const { return Tensor::Borrow(type, dims, nullptr).Describe(); }

  // These make views, as the members of Tensor with the same names do.
  Value View(const Dims& view, int64_t shift = 0) const {
    Value result = *this;
    result.dims = view;
    if (view.element_count() > 0) result.offset += shift;
    return result;
  }
  Value Slice(int axis, int64_t start, int64_t count) const {
    return View(dims.With(axis, count, dims.stride(axis)), start * dims.stride(axis));
  }
  Value At(int64_t index, int axis = 0) const {
    return View(dims.Without(axis), index * dims.stride(axis));
  }
  Value Transposed(const Shape& order) const { return View(dims.Permuted(order)); }
};

// Where a buffer lies in the arena, in bytes for one row. With n rows it starts at n × offset, and
// the rows follow each other without a gap, so that they can be treated as one matrix.
struct BufferSlot {
  int64_t offset = 0;
  int64_t bytes = 0;
};

// The memory that one thread runs plans in.
struct Workspace {
  // What a thread may keep of each block between runs.
  static constexpr int64_t kMaxKeptBytes = 64 << 20;

  Scratch arena;
  // The kernels' own memory. After set_team(), large work uses more cores, with the same results.
  Scratch kernel;
  // If it is set, each node is timed. It is not owned.
  Profile* profile = nullptr;
  // The workspaces of the team's other threads.
  std::vector<Workspace> helpers;

  // Frees each block of memory that has grown past `bytes`.
  void Trim(int64_t bytes) {
    arena.Trim(bytes);
    kernel.Trim(bytes);
    for (Workspace& helper : helpers) helper.Trim(bytes);
  }
};

// The rows of one run of a plan. It borrows the plan and the workspace.
class Rows {
 public:
  Rows(int64_t count, std::span<const BufferSlot> slots, std::byte* arena, Workspace& workspace)
      : count_(count), slots_(slots), arena_(arena), workspace_(&workspace) {}

  int64_t count() const { return count_; }
  // Returns memory that a kernel may use until it returns.
  Scratch& scratch() const { return workspace_->kernel; }
  Workspace& workspace() const { return *workspace_; }

  // Returns `value` with an outermost axis of rows, along which a constant repeats. The result is
  // undefined if `value` is absent.
  Tensor operator[](const Value& value) const {
    if (!value.is_present()) return {};
    const int64_t stride = RowBytes(value) / ElementBytes(value.type);
    return Tensor::Borrow(value.type, value.dims.By(count_, stride), Data(value, 0));
  }

  // Returns the distance from one row of `value` to the next.
  int64_t RowBytes(const Value& value) const {
    return value.is_constant() ? 0 : slots_[value.buffer].bytes;
  }

  // The first element of `value` in one row.
  template <typename T = std::byte>
  T* Data(const Value& value, int64_t row) const {
    std::byte* start = nullptr;
    if (value.is_constant()) {
      start = value.storage->data();
    } else {
      const BufferSlot& slot = slots_[value.buffer];
      start = arena_ + slot.offset * count_ + slot.bytes * row;
    }
    if (value.offset != 0) start += value.offset * ElementBytes(value.type);
    return reinterpret_cast<T*>(start);
  }

 private:
  int64_t count_;
  std::span<const BufferSlot> slots_;
  std::byte* arena_;
  Workspace* workspace_;
};

// A kernel computes part of a node for any number of rows. Threads run it at once, so it must not
// change its captures. It must write all its output, keep rows apart, and should not allocate.
using Kernel = std::function<absl::Status(const Rows&)>;

}  // namespace gruve

#endif  // GRUVE_GRAPH_VALUE_H_
