#include "ptx/decoder.h"

#include "instructions/opcode.h"
#include "machine/special_registers.h"
#include "ptx/registers.h"

namespace emulator {
namespace {

Execute choose_function(Opcode& opcode, Instruction& instruction) {
  for (const auto family :
       {decode_control, decode_async, decode_memory, decode_warp, decode_tensor_cores, decode_moves,
        decode_conversion, decode_floating, decode_carries, decode_integer}) {
    if (const Execute execute = family(opcode, instruction)) return execute;
  }
  throw Fault("unknown instruction");
}

class Decoder {
 public:
  explicit Decoder(Syntax syntax) : syntax_(std::move(syntax)) {}

  Program run() {
    program_.requirements = syntax_.requirements;
    syntax_.statements.push_back({"ret", "ret", {false, false, 1}, {}});  // For a label at the end.
    for (const Statement& statement : syntax_.statements) {
      try {
        program_.code.push_back(translate(statement));
      } catch (const Fault& fault) {
        throw Fault(std::string(fault.what()) + ", at `" + statement.text + "`");
      }
      program_.texts.push_back(statement.text);
    }
    assign_rows();
    return std::move(program_);
  }

 private:
  Instruction translate(const Statement& statement) {
    Instruction instruction{};
    instruction.guard = operand(statement.guard);
    int addresses = 0;
    for (const Argument& argument : statement.arguments) {
      if (argument.is_address) {
        require(addresses < 2, "too many addresses");
        instruction.offsets[addresses++] = argument.offset;
      } else if (instruction.operand_count == 0) {
        instruction.result_count = argument.terms.size();  // Unless the family knows better.
      }
      for (const Term& term : argument.terms) {
        require(instruction.operand_count < Instruction::kMostOperands, "too many operands");
        instruction.operands[instruction.operand_count++] = operand(term);
      }
    }
    Opcode opcode(statement);
    instruction.execute = choose_function(opcode, instruction);
    opcode.require_all_taken();
    return instruction;
  }

  // A constant has rows too, so that instructions read all their operands alike.
  Operand operand(const Term& term) {
    if (term.is_register)
      return {u32(term.value), false, syntax_.registers[term.value].is_wide, term.is_negated};
    const auto [place, is_new] = constant_rows_.emplace(term.value, program_.constants.size());
    if (is_new) {
      program_.constants.emplace_back().fill(term.value);
      program_.constants.emplace_back().fill(term.value >> 32);
    }
    return {place->second, true, true, false};
  }

  void assign_rows() {
    const Allocation allocation = allocate_registers(program_.code, syntax_.registers);
    const auto assign = [&](Operand& operand) {
      if (!operand.is_constant) operand.row = allocation.first_rows[operand.row];
    };
    for (Instruction& instruction : program_.code) {
      assign(instruction.guard);
      for (int i = 0; i < instruction.operand_count; ++i) assign(instruction.operands[i]);
    }
    for (std::size_t index = 0; index < syntax_.registers.size(); ++index) {
      const std::string& name = syntax_.registers[index].special;
      if (!name.empty())
        program_.specials.push_back({allocation.first_rows[index], find_special_register(name)});
    }
    program_.rows = allocation.rows;
  }

  Syntax syntax_;
  Program program_;
  std::unordered_map<u64, u32> constant_rows_;
};

}  // namespace

Program decode(std::string_view kernel_text) { return Decoder(parse(kernel_text)).run(); }

}  // namespace emulator
