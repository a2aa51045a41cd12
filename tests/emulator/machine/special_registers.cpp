#include "machine/special_registers.h"

namespace emulator {
namespace {

const LaunchShape& shape(const Warp& warp) { return warp.block.grid.shape; }

Extent thread(const Warp& warp, int lane) {
  return shape(warp).block.position(warp.index * kWarpSize + lane);
}
Extent threads(const Warp& warp, int) { return shape(warp).block; }
Extent block(const Warp& warp, int) { return shape(warp).grid.position(warp.block.index); }
Extent blocks(const Warp& warp, int) { return shape(warp).grid; }
Extent rank(const Warp& warp, int) { return {u32(warp.block.index % shape(warp).cluster), 0, 0}; }
Extent ranks(const Warp& warp, int) { return {shape(warp).cluster, 1, 1}; }

template <auto kInBlocks>
Extent in_clusters(const Warp& warp, int lane) {
  const auto [x, y, z] = kInBlocks(warp, lane);
  return {x / shape(warp).cluster, y, z};
}

template <auto kExtent, auto kAxis>
u32 along(const Warp& warp, int lane) {
  return kExtent(warp, lane).*kAxis;
}

using Table = std::unordered_map<std::string, SpecialRegister::Value>;

template <auto kExtent>
void add_axes(Table& table, const std::string& name) {
  table[name + ".x"] = along<kExtent, &Extent::x>;
  table[name + ".y"] = along<kExtent, &Extent::y>;
  table[name + ".z"] = along<kExtent, &Extent::z>;
}

Table make_table() {
  Table table{
      {"%laneid", [](const Warp&, int lane) -> u32 { return lane; }},
      {"%lanemask_lt", [](const Warp&, int lane) { return (1u << lane) - 1; }},
      {"%cluster_ctarank", along<rank, &Extent::x>},
      {"%cluster_nctarank", along<ranks, &Extent::x>},
      {"%dynamic_smem_size", [](const Warp& warp, int) { return shape(warp).shared_bytes; }},
  };
  add_axes<thread>(table, "%tid");
  add_axes<threads>(table, "%ntid");
  add_axes<block>(table, "%ctaid");
  add_axes<blocks>(table, "%nctaid");
  add_axes<rank>(table, "%cluster_ctaid");
  add_axes<ranks>(table, "%cluster_nctaid");
  add_axes<in_clusters<block>>(table, "%clusterid");
  add_axes<in_clusters<blocks>>(table, "%nclusterid");
  return table;
}

}  // namespace

SpecialRegister::Value find_special_register(const std::string& name) {
  static const Table table = make_table();
  const auto found = table.find(name);
  if (found == table.end()) throw Fault("unknown register " + name);
  return found->second;
}

}  // namespace emulator
