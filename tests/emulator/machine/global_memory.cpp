#include "machine/global_memory.h"

#include <map>

#include "fault.h"

namespace emulator {
namespace {

std::map<u64, u64> starts_by_end;  // Of the allocations, which never overlap.

char* on_host(u64 address) { return reinterpret_cast<char*>(address); }

}  // namespace

void declare_allocation(u64 start, u64 bytes) {
  if (bytes == 0) return;
  auto old = starts_by_end.upper_bound(start);
  while (old != starts_by_end.end() && old->second < start + bytes) old = starts_by_end.erase(old);
  starts_by_end[start + bytes] = start;
}

Range find_allocation(u64 address, u64 bytes) {
  const auto found = starts_by_end.upper_bound(address);
  const Range range = found == starts_by_end.end() ? Range{} : Range{found->second, found->first};
  require(range.end && range.holds(address, bytes), "a global address is outside every array");
  return range;
}

GlobalMemory::GlobalMemory(bool delays_stores, u64& progress)
    : delays_stores_(delays_stores),
      progress_(progress),
      tags_(kLines),
      lines_(new char[kLines][kLineBytes]) {}

void GlobalMemory::store(u64 address, const void* from, int bytes, int element_bytes) {
  if (!delays_stores_) return store_at_once(address, from, bytes);
  check(address, bytes);
  update_l1(address, from, bytes);
  const u64 offset = address % kChunkBytes;
  LateChunk& chunk = late_[address - offset];
  std::memcpy(chunk.bytes + offset, from, bytes);
  chunk.written |= ((1 << bytes) - 1) << offset;
  chunk.has_wide_elements |= element_bytes == 8;
}

void GlobalMemory::store_at_once(u64 address, const void* from, int bytes) {
  check(address, bytes);
  update_l1(address, from, bytes);
  std::memcpy(on_host(address), from, bytes);
  ++progress_;
}

void GlobalMemory::acquire() {
  if (is_l1_empty_) return;
  for (u64& tag : tags_) tag |= kInvalid;
  is_l1_empty_ = true;
}

void GlobalMemory::release() {
  for (auto& [start, chunk] : late_) land(start, chunk);
  late_.clear();
}

void GlobalMemory::land_some_stores(Random& random) {
  for (auto late = late_.begin(); late != late_.end();) {
    auto& [start, chunk] = *late;
    // Mostly all of it, but sometimes nothing, or all but one element.
    const u16 element =
        chunk.has_wide_elements ? 0xff << random() % 2 * 8 : 0xf << random() % 4 * 4;
    const int fate = random() % 8;
    if (fate > 0) land(start, chunk, fate == 1 ? ~element : UINT16_MAX);
    late = chunk.written ? std::next(late) : late_.erase(late);
  }
}

const char* GlobalMemory::in_l2(u64 address) {
  if (!late_.empty()) {
    if (const auto late = late_.extract(address - address % kChunkBytes))
      land(late.key(), late.mapped());
  }
  return on_host(address);
}

// A line may reach beyond its array, but never into another page.
void GlobalMemory::fill(u64 index, u64 start) {
  for (u64 offset = 0; offset < kLineBytes; offset += kChunkBytes)
    std::memcpy(lines_[index] + offset, in_l2(start + offset), kChunkBytes);
  progress_ += (tags_[index] & ~kInvalid) != start;  // Reading a line again may be spinning.
  tags_[index] = start;
  is_l1_empty_ = false;
}

void GlobalMemory::update_l1(u64 address, const void* from, int bytes) {
  const u64 index = index_of(address), offset = address % kLineBytes;
  if (tags_[index] == address - offset) std::memcpy(lines_[index] + offset, from, bytes);
}

void GlobalMemory::land(u64 start, LateChunk& chunk, u16 chosen_bytes) {
  for (u64 i = 0; i < kChunkBytes; ++i) {
    if ((chunk.written & chosen_bytes) >> i & 1) on_host(start)[i] = chunk.bytes[i];
  }
  chunk.written &= ~chosen_bytes;
  ++progress_;
}

}  // namespace emulator
