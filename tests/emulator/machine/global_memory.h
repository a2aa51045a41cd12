// Global memory as one block sees it. The host's memory plays the L2 cache, where all blocks agree.
//
// The model takes the liberties that PTX allows and that hide on hardware: an ordinary load keeps
// returning what its line first held, and stores reach other blocks late and out of order.
#pragma once

#include <cstring>
#include <memory>
#include <random>
#include <unordered_map>
#include <vector>

#include "numbers.h"

namespace emulator {

using Random = std::minstd_rand;

// Makes a range count as device memory, in place of any that it overlaps.
void declare_allocation(u64 start, u64 bytes);

struct Range {
  u64 start = 0, end = 0;

  bool holds(u64 address, u64 bytes) const { return address >= start && address + bytes <= end; }
};

// Throws a fault unless a single allocation holds all these bytes.
Range find_allocation(u64 address, u64 bytes);

class GlobalMemory {
 public:
  // Each sign that the kernel is getting somewhere adds to `progress`.
  GlobalMemory(bool delays_stores, u64& progress);

  // The result is valid until the next access.
  const char* load(u64 address, int bytes, bool skips_l1) {
    check(address, bytes);
    if (skips_l1) return in_l2(address);
    const u64 start = address - address % kLineBytes, index = index_of(address);
    if (tags_[index] != start) fill(index, start);
    return lines_[index] + address % kLineBytes;
  }

  // Other blocks may see some elements of a vector before the rest.
  void store(u64 address, const void* from, int bytes, int element_bytes);
  void store_at_once(u64 address, const void* from, int bytes);

  void acquire();  // Empties the L1 cache.
  void release();  // Makes every store visible.

  void land_some_stores(Random& random);

 private:
  static constexpr u64 kLineBytes = 128, kLines = 1024;
  static constexpr u64 kChunkBytes = 16;  // The widest access.
  static constexpr u64 kInvalid = 1;      // In a tag, which is otherwise the line's address.

  struct LateChunk {
    char bytes[kChunkBytes];
    u16 written;  // A bit for each byte.
    bool has_wide_elements;
  };

  // Folding in the high bits keeps the rows of a matrix from sharing a few lines.
  static u64 index_of(u64 address) {
    const u64 line = address / kLineBytes;
    return (line ^ line / kLines) % kLines;
  }

  void check(u64 address, int bytes) {
    if (!recent_.holds(address, bytes)) recent_ = find_allocation(address, bytes);
  }

  // A block sees its own stores, so any that is late for this chunk lands now.
  const char* in_l2(u64 address);
  void fill(u64 index, u64 start);
  void update_l1(u64 address, const void* from, int bytes);
  void land(u64 start, LateChunk& chunk, u16 chosen_bytes = UINT16_MAX);

  const bool delays_stores_;
  u64& progress_;
  Range recent_;
  std::vector<u64> tags_;
  bool is_l1_empty_ = true;
  std::unique_ptr<char[][kLineBytes]> lines_;
  std::unordered_map<u64, LateChunk> late_;
};

}  // namespace emulator
