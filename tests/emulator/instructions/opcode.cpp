#include "instructions/opcode.h"

#include <algorithm>
#include <cfenv>
#include <map>

namespace emulator {
namespace {

Flow round_otherwise(Warp& warp, const Instruction& instruction, Mask lanes) {
  std::fesetround(instruction.rounding);
  const Flow flow = instruction.wrapped(warp, instruction, lanes);
  std::fesetround(FE_TONEAREST);
  return flow;
}

}  // namespace

Opcode::Opcode(const Statement& statement) : statement(statement) {
  const std::string_view text = statement.opcode;
  name_ = text.substr(0, text.find('.'));
  for (auto dot = name_.size(); dot < text.size(); dot += 1 + modifiers_.back().size())
    modifiers_.push_back(text.substr(dot + 1, text.find('.', dot + 1) - dot - 1));
}

bool Opcode::take(std::string_view modifier) {
  const auto found = std::find(modifiers_.begin(), modifiers_.end(), modifier);
  if (found == modifiers_.end()) return false;
  modifiers_.erase(found);
  return true;
}

int Opcode::take_one_of(std::initializer_list<std::string_view> modifiers) {
  for (const std::string_view& modifier : modifiers) {
    if (take(modifier)) return &modifier - modifiers.begin();
  }
  return -1;
}

Type Opcode::take_type() {
  static const std::map<std::string_view, Type> kTypes = {
      {"b8", Type::u8},     {"u8", Type::u8},         {"s8", Type::s8},     {"b16", Type::u16},
      {"u16", Type::u16},   {"s16", Type::s16},       {"b32", Type::u32},   {"u32", Type::u32},
      {"s32", Type::s32},   {"b64", Type::u64},       {"u64", Type::u64},   {"s64", Type::s64},
      {"f16", Type::f16},   {"f16x2", Type::f16x2},   {"f32", Type::f32},   {"f64", Type::f64},
      {"bf16", Type::bf16}, {"bf16x2", Type::bf16x2}, {"tf32", Type::tf32}, {"pred", Type::pred}};
  for (const std::string_view modifier : modifiers_) {
    if (const auto found = kTypes.find(modifier); found != kTypes.end()) {
      take(modifier);
      return found->second;
    }
  }
  throw Fault("unknown instruction or type");
}

Space Opcode::take_space() {
  if (take("global")) return Space::global;
  if (take_one_of({"shared", "shared::cta", "shared::cluster"}) >= 0) return Space::shared;
  if (take("local")) return Space::local;
  return take("param") ? Space::param : Space::generic;
}

int Opcode::take_vector() { return take("v4") ? 4 : take("v2") ? 2 : 1; }

void Opcode::require_all_taken() const {
  if (!modifiers_.empty()) throw Fault("unknown modifier ." + std::string(modifiers_[0]));
}

Execute with_rounding(Opcode& opcode, Instruction& instruction, Execute execute) {
  constexpr int kModes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
  const int mode = opcode.take_one_of({"rn", "rz", "rm", "rp"});
  if (mode <= 0) return execute;
  instruction.rounding = kModes[mode];
  instruction.wrapped = execute;
  return round_otherwise;
}

void take_ordering(Opcode& opcode, Instruction& instruction, Order order, Scope scope) {
  const int named = opcode.take_one_of({"weak", "relaxed", "acquire", "release", "acq_rel"});
  if (named >= 0) order = static_cast<Order>(named);
  if (opcode.take("sc")) order = Order::both;
  if (opcode.take("volatile")) order = Order::relaxed;
  if (opcode.take("cta")) scope = Scope::block;
  if (opcode.take_one_of({"cluster", "gpu", "gl", "sys"}) >= 0) scope = Scope::beyond_block;

  // A block's threads share their L1 cache, so an order among them alone needs nothing.
  const bool is_wide = scope == Scope::beyond_block;
  instruction.polls = order != Order::weak;
  instruction.skips_l1 = is_wide && order != Order::weak;
  instruction.acquires = is_wide && (order == Order::acquire || order == Order::both);
  instruction.releases = is_wide && (order == Order::release || order == Order::both);
}

}  // namespace emulator
