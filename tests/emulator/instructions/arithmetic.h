// The operations that are the same for integers and floating-point numbers.
#pragma once

namespace emulator {

template <class T>
T add(T a, T b) {
  return a + b;
}
template <class T>
T subtract(T a, T b) {
  return a - b;
}
template <class T>
T negate(T a) {
  return -a;
}

}  // namespace emulator
