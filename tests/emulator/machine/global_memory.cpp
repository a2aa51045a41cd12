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

void GlobalMemory::store(u64 address, const void* from, int bytes, bool is_atomic) {
  check(address, bytes);
  ++progress_;
  if (const u64 index = index_of(address); tags_[index] == address - address % kLineBytes)
    std::memcpy(lines_[index] + address % kLineBytes, from, bytes);
  if (delays_stores_ && !is_atomic) {
    const u64 offset = address % kChunkBytes;
    LateChunk& chunk = late_[address - offset];
    std::memcpy(chunk.bytes + offset, from, bytes);
    chunk.written |= ((1 << bytes) - 1) << offset;
  } else {
    std::memcpy(on_host(address), from, bytes);
  }
}

void GlobalMemory::acquire() {
  if (is_l1_empty_) return;
  for (u64& tag : tags_) tag |= kInvalid;
  is_l1_empty_ = true;
}

void GlobalMemory::release() {
  for (const auto& [start, chunk] : late_) land(start, chunk);
  late_.clear();
}

void GlobalMemory::land_some_stores(Random& random) {
  for (auto late = late_.begin(); late != late_.end();) {
    if (random() % 4 == 0) {
      ++late;
    } else {
      land(late->first, late->second);
      late = late_.erase(late);
    }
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

void GlobalMemory::land(u64 start, const LateChunk& chunk) {
  ++progress_;
  for (u64 i = 0; i < kChunkBytes; ++i) {
    if (chunk.written >> i & 1) on_host(start)[i] = chunk.bytes[i];
  }
}

}  // namespace emulator
