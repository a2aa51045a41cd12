// The part of DLPack that reading and making a tensor need.
#pragma once

#include <cstdint>

#include "core/array.h"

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

  static constexpr Code code_of(Type type) {
    constexpr Code kCodes[] = {kFloat, kFloat, kFloat, kBFloat, kInt, kBool, kUnsigned};
    return kCodes[static_cast<int>(type)];
  }
  bool holds(Type type) const {
    return code == code_of(type) && bits == 8 * bytes_of(type) && lanes == 1;
  }
};

// The layout of DLManagedTensorVersioned.
struct DlManagedTensor {
  std::uint32_t major, minor;
  void* context;
  void (*release)(DlManagedTensor* self);
  std::uint64_t flags;
  DlTensor tensor;
};

// The layout of DLPackExchangeAPI, which an array class holds in a capsule.
struct DlExchange {
  static constexpr const char* kAttributeName = "__dlpack_c_exchange_api__";
  static constexpr std::uint32_t kMajor = 1;  // Another may have another layout.

  std::uint32_t major, minor;
  const void* older;
  void (*allocate)(), (*export_owning)();
  // These two return 0, or set a Python error.
  int (*import_owning)(DlManagedTensor* tensor, void** object);
  int (*describe)(void* object, DlTensor* view);
};

}  // namespace fastrnn
