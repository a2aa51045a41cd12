// An opcode such as ld.global.v4.f32, and the families of instructions that can decode one.
#pragma once

#include <initializer_list>
#include <optional>

#include "fault.h"
#include "ptx/program.h"

namespace emulator {

// A family takes each modifier that it models. Any that is left is an error, so none is ignored.
class Opcode {
 public:
  explicit Opcode(const Statement& statement);

  bool is(std::string_view name) const { return name == name_; }

  bool take(std::string_view modifier);
  // Takes the first of these that is there, and returns its position among them, or -1.
  int take_one_of(std::initializer_list<std::string_view> modifiers);
  Type take_type();
  Space take_space();
  int take_vector();  // The number of elements.
  void take_all() { modifiers_.clear(); }

  void require_all_taken() const;

  const Statement& statement;

 private:
  std::string_view name_;
  std::vector<std::string_view> modifiers_;
};

constexpr int bytes_of(Type type) {
  constexpr int kBytes[] = {1, 1, 2, 2, 4, 4, 8, 8, 2, 2, 4, 4, 4, 4, 8, 1};
  return kBytes[static_cast<int>(type)];
}
constexpr bool is_integer(Type type) { return type <= Type::s64; }
constexpr bool is_signed(Type type) { return is_integer(type) && static_cast<int>(type) % 2; }

// Each returns the function for an opcode of its family, and null for any other.
Execute decode_async(Opcode&, Instruction&);
Execute decode_carries(Opcode&, Instruction&);
Execute decode_control(Opcode&, Instruction&);
Execute decode_conversion(Opcode&, Instruction&);
Execute decode_floating(Opcode&, Instruction&);
Execute decode_integer(Opcode&, Instruction&);
Execute decode_memory(Opcode&, Instruction&);
Execute decode_moves(Opcode&, Instruction&);
Execute decode_tensor_cores(Opcode&, Instruction&);
Execute decode_warp(Opcode&, Instruction&);

// Takes .rn, .rz, .rm or .rp, and returns a function that runs `execute` in that mode.
Execute with_rounding(Opcode&, Instruction&, Execute execute);

// Takes the modifiers that order an access to memory, and sets `skips_l1`, `acquires`, `releases`
// and `polls`. The arguments are the order and scope that hold if none is named.
enum class Order { weak, relaxed, acquire, release, both };
enum class Scope { block, beyond_block };
void take_ordering(Opcode&, Instruction&, Order usual_order, Scope usual_scope);

}  // namespace emulator
