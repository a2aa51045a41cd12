#include "machine/warp.h"

#include <algorithm>
#include <utility>

#include "instructions/lanes.h"

namespace emulator {
namespace {

void add_path(Warp& warp, Path path) {
  if (!path.lanes) return;
  const auto place = std::find_if(warp.paths.begin(), warp.paths.end(),
                                  [&](const Path& other) { return other.at >= path.at; });
  if (place != warp.paths.end() && place->at == path.at) {
    place->lanes |= path.lanes;
    place->has_yielded &= path.has_yielded;
  } else {
    warp.paths.insert(place, path);
  }
}

void retire(Warp& warp, Mask lanes) {
  Block& block = warp.block;
  ++block.grid.progress;
  warp.live &= ~lanes;
  if (warp.live) return;
  --block.cluster.live_warps;
  if (--block.live_warps == 0) block.global.release();
}

// Runs the active lanes from `at`, until `stop` or until one does anything but go straight on.
// Returns how many instructions that took.
int run_path(Warp& warp, int at, int stop, bool yields_at_stop) {
  const Instruction* const code = warp.block.grid.program.code.data();
  const int start = at;
  const Mask active = warp.active;
  Flow flow = Flow::next;
  Mask lanes = 0;
  try {
    for (; at < stop; ++at) {
      const Instruction& instruction = code[at];
      lanes = instruction.guard.is_constant ? active : active & true_lanes(warp, instruction.guard);
      if (lanes && (flow = instruction.execute(warp, instruction, lanes)) != Flow::next) break;
    }
  } catch (const Fault& fault) {
    throw Fault(std::string(fault.what()) + ", in " + describe(warp, at));
  }
  if (flow == Flow::next || flow == Flow::stall) {
    add_path(warp, {at, active, flow == Flow::stall || yields_at_stop});
    return at - start;
  }
  if (flow == Flow::exit) {
    retire(warp, lanes);
  } else {
    const bool may_be_spinning = code[at].target <= at && std::exchange(warp.has_polled, false);
    add_path(warp, {code[at].target, lanes, may_be_spinning || (yields_at_stop && at + 1 == stop)});
  }
  add_path(warp, {at + 1, active & ~lanes, false});
  return at + 1 - start;
}

}  // namespace

bool take_turn(Warp& warp, int budget) {
  std::vector<Path>& paths = warp.paths;
  const auto is_ready = [](const Path& path) { return !path.has_yielded; };
  if (std::none_of(paths.begin(), paths.end(), is_ready)) {
    for (Path& path : paths) path.has_yielded = false;
  }
  int left = budget;
  while (left > 0) {
    const auto first = std::find_if(paths.begin(), paths.end(), is_ready);
    if (first == paths.end()) break;
    const Path path = *first;
    const auto ahead = paths.erase(first);
    const bool meets_others = ahead != paths.end() && ahead->at < path.at + left;
    warp.active = path.lanes;
    left -= run_path(warp, path.at, meets_others ? ahead->at : path.at + left, !meets_others);
  }
  return left < budget;
}

std::string describe(const Warp& warp, int at) {
  return "warp " + std::to_string(warp.index) + " of block " + std::to_string(warp.block.index) +
         ", at `" + warp.block.grid.program.texts[at] + "`";
}

}  // namespace emulator
