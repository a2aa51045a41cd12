#include "machine/scheduler.h"

#include <algorithm>
#include <deque>
#include <map>
#include <numeric>

#include "machine/mbarrier.h"
#include "machine/warp.h"

namespace emulator {
namespace {

constexpr int kShortestTurn = 64, kMostDoublings = 7;  // In instructions.
constexpr int kSleepOdds = 8, kLongestSleep = 4;       // In rounds.

// Rounds with no store and no load of a new line, after which a kernel is given up.
constexpr int kStuckRounds = 1000;

void land(const PeerStore& store) {
  require(store.to->live_warps > 0, "st.async arrives in a block that has exited");
  std::memcpy(store.to->shared_at(store.address, store.bytes), store.words, store.bytes);
  Mbarrier(*store.to, store.barrier).count(0, -store.bytes);
}

// Consecutive blocks that run together.
class Wave {
 public:
  Wave(Grid& grid, Random& random, u64 first_block, u64 blocks) : grid_(grid), random_(random) {
    const int threads = grid.shape.block.count(), warps = (threads + kWarpSize - 1) / kWarpSize;
    Row poison;
    poison.fill(kPoisonWord);
    registers_.assign(blocks * warps * grid.program.rows, poison);
    for (u64 index = first_block; index < first_block + blocks; ++index) {
      Block& block = add_block(index, warps);
      for (int warp = 0; warp < warps; ++warp)
        add_warp(block, warp, std::min(threads - warp * kWarpSize, kWarpSize));
    }
  }

  void run() {
    for (int quiet_rounds = 0, still_rounds = 0; !running_.empty();) {
      const u64 progress = grid_.progress;
      still_rounds = run_round() ? 0 : still_rounds + 1;
      land_some_stores();
      quiet_rounds = grid_.progress == progress ? quiet_rounds + 1 : 0;
      if (quiet_rounds == kStuckRounds)
        throw Fault((still_rounds > kStuckRounds / 2 ? "deadlock:" : "livelock:") + whereabouts());
    }
    for (const PeerStore& store : grid_.peer_stores) land(store);
  }

 private:
  Block& add_block(u64 index, int warps) {
    if (index % grid_.shape.cluster == 0) clusters_.emplace_back();
    Cluster& cluster = clusters_.back();
    const int shared = grid_.program.requirements.static_shared_bytes + grid_.shape.shared_bytes;
    blocks_.push_back({grid_, cluster, index, GlobalMemory(grid_.shape.cooperative, grid_.progress),
                       std::vector<char>(shared, kPoisonByte), warps});
    cluster.blocks.push_back(&blocks_.back());
    cluster.live_warps += warps;
    return blocks_.back();
  }

  void add_warp(Block& block, int index, int lanes) {
    const Program& program = grid_.program;
    warps_.push_back({block, index, registers_.data() + warps_.size() * program.rows,
                      program.constants.data(),
                      std::vector<char>(kWarpSize * program.requirements.local_bytes, kPoisonByte),
                      kAllLanes >> (kWarpSize - lanes)});
    Warp& warp = warps_.back();
    warp.paths = {{0, warp.live, false}};
    for (const auto& [row, value] : program.specials) {
      for (int lane = 0; lane < lanes; ++lane) warp.registers[row][lane] = value(warp, lane);
    }
    running_.push_back(&warp);
  }

  // Returns whether any instruction ran.
  bool run_round() {
    bool has_moved = false;
    std::shuffle(running_.begin(), running_.end(), random_);
    for (Warp* warp : running_) {
      if (warp->rounds_asleep > 0) {
        --warp->rounds_asleep;
        continue;
      }
      has_moved |= take_turn(*warp, kShortestTurn << random_() % (kMostDoublings + 1));
      if (random_() % kSleepOdds == 0) warp->rounds_asleep = 1 + random_() % kLongestSleep;
    }
    const auto has_exited = [](const Warp* warp) { return !warp->live; };
    running_.erase(std::remove_if(running_.begin(), running_.end(), has_exited), running_.end());
    return has_moved;
  }

  void land_some_stores() {
    for (Block& block : blocks_) block.global.land_some_stores(random_);
    std::vector<PeerStore>& stores = grid_.peer_stores;
    std::shuffle(stores.begin(), stores.end(), random_);
    for (const auto late = stores.size() / 4; stores.size() > late; stores.pop_back())
      land(stores.back());
  }

  // One warp for each of the first few places where any is stuck.
  std::string whereabouts() const {
    constexpr std::size_t kMostPlaces = 4;
    std::map<int, const Warp*> places;
    for (const Warp& warp : warps_) {
      for (const Path& path : warp.paths) {
        if (places.size() < kMostPlaces) places.emplace(path.at, &warp);
      }
    }
    std::string text;
    for (const auto& [at, warp] : places) text += "\n  " + describe(*warp, at);
    return text;
  }

  Grid& grid_;
  Random& random_;
  std::vector<Row> registers_;
  std::deque<Cluster> clusters_;  // A deque never moves its elements.
  std::deque<Block> blocks_;
  std::deque<Warp> warps_;
  std::vector<Warp*> running_;
};

}  // namespace

void run_grid(Grid& grid, Random& random) {
  const u64 blocks = grid.shape.grid.count();
  const u64 together = grid.shape.cooperative ? blocks : grid.shape.cluster;
  std::vector<u64> waves(blocks / together);
  std::iota(waves.begin(), waves.end(), 0);
  std::shuffle(waves.begin(), waves.end(), random);
  for (const u64 wave : waves) Wave(grid, random, wave * together, together).run();
}

}  // namespace emulator
