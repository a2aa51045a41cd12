#include "cpu/plan/schedule.h"

#include <algorithm>
#include <cstdlib>
#include <numeric>

#include "cpu/products/tiling.h"

namespace fastrnn {
namespace {

bool longer(const Run& a, const Run& b) { return a.length > b.length; }

// A team's runs, longest first.
struct Hand {
  std::vector<Run> runs;
  Index rows = 0;

  bool operator<(const Hand& other) const { return rows < other.rows; }
};

// Swaps the two runs that best even out the hands. Returns whether any swap helps.
bool even_out(Hand& heavy, Hand& light) {
  const Index excess = heavy.rows - light.rows;
  Index best = excess;
  Run *given = nullptr, *taken = nullptr;
  auto other = light.runs.begin();
  for (Run& run : heavy.runs) {
    const auto left_over = [&](const Run& in_return) {
      return std::abs(excess - 2 * (run.length - in_return.length));
    };
    if (other == light.runs.end()) break;
    while (other + 1 != light.runs.end() && left_over(other[1]) <= left_over(*other)) ++other;
    if (left_over(*other) < best) best = left_over(*other), given = &run, taken = &*other;
  }
  if (!given) return false;
  heavy.rows -= given->length - taken->length;
  light.rows += given->length - taken->length;
  std::swap(*given, *taken);
  for (Hand* hand : {&heavy, &light})
    std::stable_sort(hand->runs.begin(), hand->runs.end(), longer);
  return true;
}

// Cores that write neighbouring rows steal each other's cache lines. So each team has a stretch of
// the batch, and only the runs that would overload it go to the team with the fewest rows.
std::vector<Hand> deal_hands(const std::vector<Run>& runs, Index sequences, Index rows, int teams) {
  std::vector<Hand> hands(teams);
  const Index fair_share = ceil_div(rows, teams), close_enough = fair_share + fair_share / 256;
  for (const Run& run : runs) {
    auto hand = hands.begin() + run.sequence * teams / sequences;
    if (hand->rows + run.length > fair_share) hand = std::min_element(hands.begin(), hands.end());
    hand->runs.push_back(run);
    hand->rows += run.length;
  }
  for (int swaps = 0; swaps < 2 * teams; ++swaps) {
    const auto [light, heavy] = std::minmax_element(hands.begin(), hands.end());
    if (heavy->rows <= close_enough || !even_out(*heavy, *light)) break;
  }
  return hands;
}

}  // namespace

Schedule::Schedule(const Batch& batch, const Steps& counted)
    : steps_(batch.steps), sequences_(batch.sequences) {
  const auto is_full = [&](std::int64_t length) { return length == steps_; };
  if (!batch.packed && !counted.mask && !counted.reset &&
      (!counted.lengths || std::all_of(counted.lengths, counted.lengths + sequences_, is_full))) {
    rows_ = steps_ * sequences_, longest_ = sequences_ > 0 ? steps_ : 0;
    return;
  }
  runs_.reserve(sequences_);
  if (batch.packed) {
    add_packed(batch, counted);
  } else {
    for (Index sequence = 0; sequence < sequences_; ++sequence) add_sequence(counted, sequence);
  }
  for (const Run& run : runs_) {
    rows_ += run.length;
    longest_ = std::max(longest_, run.length);
  }
  if (!std::is_sorted(runs_.begin(), runs_.end(), longer)) {
    std::stable_sort(runs_.begin(), runs_.end(), longer);
  }
}

// The arrays have no padding, and so there are no gaps.
void Schedule::add_packed(const Batch& batch, const Steps& counted) {
  step_rows_.resize(steps_);
  std::exclusive_scan(counted.batch_sizes, counted.batch_sizes + steps_, step_rows_.begin(),
                      Index{0});
  counted.for_each_packed_length(batch, [&](Index sequence, Index length) {
    runs_.push_back({sequence, 0, length, true, true, false});
  });
}

void Schedule::add_sequence(const Steps& counted, Index sequence) {
  const Index length = counted.lengths ? counted.lengths[sequence] : steps_;
  if (length < steps_) gaps_.push_back({sequence, {length, steps_}});
  if (counted.mask || counted.reset) return add_episodes(counted, sequence, length);
  runs_.emplace_back() = {sequence, 0, length, true, true, false};
}

void Schedule::add_episodes(const Steps& counted, Index sequence, Index length) {
  Run run{sequence, static_cast<Index>(times_.size()), 0, true, false, false};
  bool reset_waits = false;
  for (Index t = 0; t < length; ++t) {
    reset_waits |= counted.reset && *counted.reset.at(t, sequence);
    if (counted.mask && !*counted.mask.at(t, sequence)) {
      if (t == 0 || *counted.mask.at(t - 1, sequence)) gaps_.push_back({sequence, {t, t}});
      ++gaps_.back().steps.end;
      continue;
    }
    if (reset_waits && run.length > 0) {
      runs_.push_back(run);
      run.first += run.length;
      run.length = 0;
      run.opens = false;
    }
    run.after_reset |= reset_waits;
    reset_waits = false;
    ++run.length;
    if (counted.mask) times_.push_back(t);
  }
  run.closes = true;
  runs_.push_back(run);
}

void Schedule::deal(int teams, Index group_size) {
  if (teams == 1 || runs_.empty()) {
    const auto cut = [&](int team) { return ceil_div(runs() * team, teams); };
    for (int team = 0; team < teams; ++team) add_groups({cut(team), cut(team + 1)}, group_size);
    return;
  }
  Range dealt;
  for (const Hand& hand : deal_hands(runs_, sequences_, rows_, teams)) {
    dealt = {dealt.end, dealt.end + Index(hand.runs.size())};
    std::copy(hand.runs.begin(), hand.runs.end(), runs_.begin() + dealt.begin);
    add_groups(dealt, group_size);
  }
}

void Schedule::add_groups(Range runs, Index group_size) {
  std::vector<Group>& groups = groups_.emplace_back();
  while (runs.size() > 0) {
    const Index even = ceil_div(runs.size(), ceil_div(runs.size(), group_size));
    const Index size = std::min({round_up(even, kTileRows), group_size, runs.size()});
    const Run* const listed = runs_.empty() ? nullptr : &runs_[runs.begin];
    const Run whole{runs.begin, 0, steps_, true, true, false};
    Group group{listed, listed ? *listed : whole, size, dealt_rows_, listed ? 0 : size * steps_};
    for (Index i = 0; listed && i < size; ++i) group.rows += listed[i].length;
    groups.push_back(group);
    dealt_rows_ += group.rows;
    runs.begin += size;
  }
}

}  // namespace fastrnn
