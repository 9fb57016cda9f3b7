#ifndef GRUVE_RPC_DESCRIPTOR_H_
#define GRUVE_RPC_DESCRIPTOR_H_

#include <unistd.h>

#include <utility>

namespace gruve {

// Owns a file descriptor, or -1.
class OwnedDescriptor {
 public:
  explicit OwnedDescriptor(int number = -1) : number_(number) {}
  OwnedDescriptor(OwnedDescriptor&& other) noexcept : number_(other.Release()) {}
  OwnedDescriptor& operator=(OwnedDescriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~OwnedDescriptor() {
    if (number_ >= 0) close(number_);
  }

  int get() const { return number_; }
  int Release() { return std::exchange(number_, -1); }

 private:
  int number_;
};

}  // namespace gruve

#endif  // GRUVE_RPC_DESCRIPTOR_H_
