// What the two engines share: their threads, the memory that both need, and the loop over groups.
#pragma once

#include <functional>
#include <vector>

#include "cpu/engine/blocks.h"
#include "cpu/engine/masks.h"
#include "cpu/job.h"
#include "cpu/parallel/exchange.h"
#include "cpu/parallel/handover.h"
#include "cpu/parallel/pipeline.h"
#include "cpu/products/rounded.h"

namespace fastrnn::FASTRNN_ISA {

enum class Direction { forward, backward };

// What a thread holds for one layer, with a row for each run. Unneeded ones are empty.
template <class T>
struct RunRows {
  Matrix<T> carry;             // What one step's product hands to the next step.
  Matrix<T> memory;            // The cell's, or its gradient.
  Matrix<T> factors, dropped;  // Recurrent dropout's mask, and the h that it leaves.
  Matrix<T> operand, inner;    // The two sides of a step's second product.

  RunRows(Arena& arena, const Job& job, const Layer& layer, Direction direction) {
    const auto take = [&](bool needed, Index width) {
      return needed ? arena.take_matrix<T>(job.plan.group_size, spread_stride<T>(width))
                    : Matrix<T>{};
    };
    carry = take(true, direction == Direction::forward ? room_for_sums<T>(layer) : layer.outputs);
    memory = take(layer.cell.memory != Memory::none, layer.units);
    for (Matrix<T>* rows : {&factors, &dropped})
      *rows = take(job.dropout.recurrent > 0, layer.outputs);
    for (Matrix<T>* rows : {&operand, &inner}) *rows = take(layer.has_inner_product(), layer.units);
  }
};

// One thread's private memory for a block.
template <class T>
struct Scratch {
  BlockWalk walk;
  Prefetcher prefetcher;
  T* blocks[2];   // A layer reads one and writes the other.
  T* gates;       // A block of a gated layer's sums.
  Word* rounded;  // A product's operands in a narrow format. Null if the call has none.
};

// One thread's view of the group that its team is working on.
template <class T>
struct Cursor {
  const Job& job;
  int thread;
  int replica;  // That the plan has for these rows.
  Team& team;   // The threads that work on them.
  Pipeline& pipeline;
  const Group& group;
  Scratch<T>& scratch;
  const RunRows<T>* layers;
  const Mailboxes<T>& mailboxes;
  const Handover<T>& handover;

  const Block& block() const { return scratch.walk.current(); }
  const Block& next_block() const { return scratch.walk.upcoming(); }
  Range all_rows() const { return {0, block().rows}; }
  Index tape_row(const Block& of) const { return group.first_row + of.first_row; }
  Range share(Index width) const { return share_of<T>(team, width); }

  // Moves to this thread's next block, if there is one and the call has not been interrupted.
  bool advance() const {
    while (!team.should_stop() && scratch.walk.advance()) {
      if (pipeline.takes_next_block()) return true;
    }
    return false;
  }

  // What goes from step to step is the pipeline's first thread's, and the rest is this thread's
  // own.
  RunRows<T> rows_of(Index layer) const {
    RunRows<T> rows = layers[layer];
    const RunRows<T>& first = layers[layer - pipeline.rank() * Index(job.network.layers().size())];
    rows.carry = first.carry, rows.memory = first.memory, rows.factors = first.factors;
    return rows;
  }

  // The block's rows on either side of a layer: values going forward, gradients going back.
  Matrix<T> below(const Layer& layer) const {
    return {scratch.blocks[layer.level % 2], spread_stride<T>(layer.inputs)};
  }
  Matrix<T> above(const Layer& layer) const {
    return {scratch.blocks[(layer.level + 1) % 2], spread_stride<T>(layer.outputs)};
  }

  // The block's input sums, or their gradients. With one gate they share the output's memory.
  Matrix<T> sums(const Layer& layer) const {
    if (layer.cell.gates == 1) return above(layer);
    return {scratch.gates, spread_stride<T>(room_for_sums<T>(layer))};
  }

  Exchange<T> exchange(Matrix<T> values, Index rows, Index width, int gates = 1) const {
    return {team, mailboxes, values, rows, width, gates};
  }

  void draw_recurrent_dropout(const Layer& layer, Matrix<T> factors) const {
    if (!factors) return;
    draw_state_factors(Masks::of_state(job.dropout, layer.level, layer.reverse), factors, group,
                       layer.outputs);
  }

  // Returns where the rows now are: `from`, if the layer's input has no dropout, or else `below`.
  Matrix<const T> drop(const Layer& layer, Matrix<const T> from, Range columns) const {
    if (!job.dropout.drops_input(layer.level)) return from;
    drop_input(Masks::of_input(job.dropout, layer.level), below(layer), from, block(), columns);
    return below(layer);
  }
};

template <class T>
class Driver {
 public:
  // `hands_over` is whether rows need room between stages.
  void lay_out(Arena& arena, const Job& job, Direction direction, bool hands_over) {
    const Plan& plan = job.plan;
    const std::vector<Layer>& layers = job.network.layers();
    const Index threads = plan.teams * plan.members;
    const auto take_block = [&](Index width) {
      return arena.take_matrix<T>(width ? plan.block_rows : 0, spread_stride<T>(width)).data;
    };
    Index gated = 0, deepest = job.network.widest();
    for (const Layer& layer : layers) {
      if (layer.cell.gates > 1) gated = std::max(gated, room_for_sums<T>(layer));
      deepest = std::max(deepest, direction == Direction::forward ? layer.units : layer.sums());
    }
    const Index rounded = room_for_rounding(plan.block_rows, deepest);
    // Enough for every row of x and y, and of a few layers' tape.
    const Index spans = plan.prefetch ? 4 * plan.block_rows : 0;
    scratch_.clear(), run_rows_.clear(), teams_.clear();
    run_rows_.reserve(threads * layers.size());
    for (Index thread = 0; thread < threads; ++thread) {
      if (threads > 1) arena.take<char>(kPageBytes);  // Hardware prefetchers stop at a page's end.
      scratch_.push_back({BlockWalk(arena, plan.block_rows),
                          Prefetcher(arena, spans),
                          {take_block(job.network.widest()), take_block(job.network.widest())},
                          take_block(gated),
                          plan.format == Format::exact ? nullptr : arena.take<Word>(rounded)});
      for (const Layer& layer : layers) run_rows_.emplace_back(arena, job, layer, direction);
    }
    for (int team = 0; team < plan.teams; ++team) {
      teams_.push_back(
          {Mailboxes<T>(arena, job), hands_over ? Handover<T>(arena, job, team) : Handover<T>()});
    }
  }

  // Each thread calls `before(everyone, members)`, `each(cursor)` for its team's groups, and
  // `after(everyone)`.
  template <class Before, class Each, class After>
  void run(const Job& job, const Interrupted& interrupted, Before before, Each each,
           After after) const {
    const Plan& plan = job.plan;
    const Index layer_count = job.network.layers().size();
    std::vector<Pipeline::Progress> progress(plan.pipeline ? plan.teams * layer_count : 0);
    const auto body = [&](Worker& worker) {
      Team alone = worker.team.alone();
      Team &members = plan.pipeline ? alone : worker.team,
           &pipelined = plan.pipeline ? worker.team : alone;
      before(worker.everyone, members);
      const int thread = worker.everyone.member();
      Scratch<T> scratch = scratch_[thread];
      const RunRows<T>* const layers = &run_rows_[thread * layer_count];
      for (int team = worker.first_job; team < job.plan.teams; team += worker.job_stride) {
        const auto& [mailboxes, handover] = teams_[team];
        Pipeline pipeline(pipelined, plan.pipeline ? &progress[team * layer_count] : nullptr,
                          layer_count);
        const int replica = team * (plan.members / plan.threads_per_replica()) + pipeline.rank();
        for (const Group& group : job.schedule.groups(team)) {
          if (worker.team.should_stop()) return;
          each(Cursor<T>{job, thread, replica, members, pipeline, group, scratch, layers, mailboxes,
                         handover});
        }
      }
      after(worker.everyone);
    };
    run_in_teams(job.plan.teams, job.plan.members, std::cref(body), interrupted);
  }

 private:
  std::vector<Scratch<T>> scratch_;
  std::vector<RunRows<T>> run_rows_;  // [thread][layer]
  std::vector<std::pair<Mailboxes<T>, Handover<T>>> teams_;
};

}  // namespace fastrnn::FASTRNN_ISA
