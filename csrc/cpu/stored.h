// The caller's values and weights. The engines compute in T, and any of these may be in a half type
// instead. Which it is they learn at run time, so that they are compiled only once.
#pragma once

#include <cstdint>

#include "core/array.h"

namespace fastrnn {

template <Type kType>
struct HalfBits {
  std::uint16_t bits;
};

// As the element of a view, it stands for T or a half type.
template <class T>
struct Stored {};

// T may be const.
template <class T>
class StoredPointer {
  template <class Element>
  using Like = std::conditional_t<std::is_const_v<T>, const Element, Element>;

 public:
  StoredPointer() = default;
  StoredPointer(void* data, Type type) : bytes_(static_cast<char*>(data)), type_(type) {}

  explicit operator bool() const { return bytes_ != nullptr; }
  StoredPointer operator+(Index count) const {
    return {bytes_ + count * Index(is_half() ? 2 : sizeof(T)), type_};
  }

  bool is_half() const {
    return sizeof(T) == 4 && (type_ == Type::float16 || type_ == Type::bfloat16);
  }
  T* plain() const { return reinterpret_cast<T*>(bytes_); }  // Unless it `is_half`.

  // Calls `body` with a pointer to the elements' true type.
  template <class Body>
  [[gnu::always_inline]] void visit(Body body) const {
    if constexpr (sizeof(T) == 4) {
      if (type_ == Type::float16)
        return body(reinterpret_cast<Like<HalfBits<Type::float16>>*>(bytes_));
      if (type_ == Type::bfloat16)
        return body(reinterpret_cast<Like<HalfBits<Type::bfloat16>>*>(bytes_));
    }
    body(plain());
  }

 private:
  char* bytes_ = nullptr;
  Type type_ = Type::float32;
};

template <class T>
struct PointerTo<Stored<T>> {
  using Type = StoredPointer<T>;
};

template <class T>
struct PointerTo<const Stored<T>> {
  using Type = StoredPointer<const T>;
};

template <class T>
struct SumOf<Stored<T>> {
  using Type = T;
};

}  // namespace fastrnn
