#include "ptx/registers.h"

#include <algorithm>
#include <climits>
#include <map>
#include <numeric>

namespace emulator {
namespace {

struct BasicBlock {
  int first, last;
  std::vector<int> predecessors;
};

std::vector<BasicBlock> find_blocks(const std::vector<Instruction>& code) {
  const int size = code.size();
  std::vector<bool> starts(size + 1);
  for (int at = 0; at < size; ++at) {
    if (code[at].target >= 0) starts[code[at].target] = starts[at + 1] = true;
  }
  std::vector<BasicBlock> blocks;
  std::vector<int> block_at(size);
  for (int at = 0; at < size; ++at) {
    if (at == 0 || starts[at]) blocks.push_back({at, at, {}});
    blocks.back().last = at;
    block_at[at] = blocks.size() - 1;
  }
  for (int block = 0; block < static_cast<int>(blocks.size()); ++block) {
    const int last = blocks[block].last, target = code[last].target;
    if (target >= 0) blocks[block_at[target]].predecessors.push_back(block);
    if (last + 1 < size && (target < 0 || !code[last].guard.is_constant))
      blocks[block + 1].predecessors.push_back(block);
  }
  return blocks;
}

struct Life {
  int first = INT_MAX, last = -1;  // Instructions.
  std::vector<int> writers;        // The blocks that always write it, in order.
  std::vector<int> readers;        // Those that may read it before they do.

  void cover(int at) {
    first = std::min(first, at);
    last = std::max(last, at);
  }
};

std::vector<Life> find_uses(const std::vector<Instruction>& code,
                            const std::vector<BasicBlock>& blocks, int registers) {
  std::vector<Life> lives(registers);
  for (int block = 0; block < static_cast<int>(blocks.size()); ++block) {
    for (int at = blocks[block].first; at <= blocks[block].last; ++at) {
      const auto use = [&](Operand operand, bool is_result) {
        if (operand.is_constant) return;
        Life& life = lives[operand.row];
        life.cover(at);
        if (!life.writers.empty() && life.writers.back() == block) return;
        if (!is_result) life.readers.push_back(block);
        if (is_result && code[at].guard.is_constant) life.writers.push_back(block);
      };
      use(code[at].guard, false);
      for (int i = code[at].operand_count - 1; i >= 0; --i)  // Sources are read first.
        use(code[at].operands[i], i < code[at].result_count);
    }
  }
  return lives;
}

// Stretches a life over every path from a writer to a reader.
void follow_paths(Life& life, const std::vector<BasicBlock>& blocks) {
  if (life.readers.empty()) return;
  std::vector<bool> seen(blocks.size());
  for (std::vector<int> waiting = life.readers; !waiting.empty();) {
    const int block = waiting.back();
    waiting.pop_back();
    if (seen[block]) continue;
    seen[block] = true;
    life.cover(blocks[block].first);
    for (const int earlier : blocks[block].predecessors) {
      life.cover(blocks[earlier].last);
      if (!std::binary_search(life.writers.begin(), life.writers.end(), earlier))
        waiting.push_back(earlier);
    }
  }
}

}  // namespace

Allocation allocate_registers(const std::vector<Instruction>& code,
                              const std::vector<Register>& registers) {
  const std::vector<BasicBlock> blocks = find_blocks(code);
  std::vector<Life> lives = find_uses(code, blocks, registers.size());
  for (std::size_t index = 0; index < lives.size(); ++index) {
    if (!registers[index].special.empty()) lives[index].cover(0);
    follow_paths(lives[index], blocks);
  }

  std::vector<int> order(registers.size());
  std::iota(order.begin(), order.end(), 0);
  std::sort(order.begin(), order.end(),
            [&](int a, int b) { return lives[a].first < lives[b].first; });

  Allocation allocation{std::vector<u32>(registers.size())};
  std::multimap<int, u32> rows_by_last_use[2];  // Narrow and wide.
  for (const int index : order) {
    auto& used = rows_by_last_use[registers[index].is_wide];
    u32& row = allocation.first_rows[index];
    if (auto busy = used.lower_bound(lives[index].first); busy != used.begin()) {
      row = (--busy)->second;
      used.erase(busy);
    } else {
      row = allocation.rows;
      allocation.rows += 1 + registers[index].is_wide;
    }
    used.emplace(lives[index].last, row);
  }
  return allocation;
}

}  // namespace emulator
