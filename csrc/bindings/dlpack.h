// The part of DLPack that reading a tensor needs.
#pragma once

#include <cstdint>

namespace fastrnn {

// The layout of DLPack's DLTensor, which is what a capsule of this name starts with.
struct DlTensor {
  static constexpr const char* kCapsuleName = "dltensor";
  static constexpr std::int32_t kCpu = 1, kCuda = 2, kPinned = 3, kManaged = 13;  // Device types.
  enum Code : std::uint8_t { kInt = 0, kUnsigned = 1, kFloat = 2, kBFloat = 4, kBool = 6 };

  char* data;
  std::int32_t device_type, device_index, rank;
  Code code;
  std::uint8_t bits;
  std::uint16_t lanes;
  const std::int64_t *shape, *strides;  // Null strides mean contiguous.
  std::uint64_t byte_offset;
};

}  // namespace fastrnn
