// The attributes of a node, such as "axis".

#ifndef GRUVE_GRAPH_ATTRIBUTES_H_
#define GRUVE_GRAPH_ATTRIBUTES_H_

#include <cstdint>
#include <initializer_list>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <variant>
#include <vector>

#include "gruve/tensor/tensor.h"

namespace gruve {

struct Graph;

// CheckGraph checks names and types, so a getter cannot fail. It returns the fallback for an
// attribute that is absent.
class Attributes {
 public:
  using Setting = std::variant<int64_t, float, std::string, Shape, std::vector<float>,
                               std::vector<std::string>, Tensor, std::shared_ptr<const Graph>>;
  using Entry = std::pair<std::string, Setting>;
  // A letter for each alternative above, as Operator::attributes spells them.
  static constexpr std::string_view kTypeLetters = "ifsIFStg";

  Attributes();
  Attributes(std::initializer_list<Entry> entries);
  // These are out of line, because the variant's members are slow to compile.
  Attributes(const Attributes&);
  Attributes(Attributes&&) noexcept;
  Attributes& operator=(const Attributes&);
  Attributes& operator=(Attributes&&) noexcept;
  ~Attributes();

  void Set(std::string_view name, Setting setting);
  const std::vector<Entry>& entries() const { return entries_; }

  bool Has(std::string_view name) const { return Find(name) != nullptr; }
  // Returns null if the attribute is absent.
  template <typename T>
  const T* Get(std::string_view name) const {
    return std::get_if<T>(Find(name));
  }
  int64_t Int(std::string_view name, int64_t fallback) const;
  float Float(std::string_view name, float fallback) const;
  std::string String(std::string_view name, std::string_view fallback) const;
  Shape Ints(std::string_view name, const Shape& fallback = {}) const;

 private:
  const Setting* Find(std::string_view name) const;

  std::vector<Entry> entries_;
};

}  // namespace gruve

#endif  // GRUVE_GRAPH_ATTRIBUTES_H_
