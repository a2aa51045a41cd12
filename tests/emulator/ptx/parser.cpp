#include "ptx/parser.h"

#include <algorithm>
#include <cctype>
#include <unordered_map>

#include "fault.h"

namespace emulator {
namespace {

using Token = std::string_view;

bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }
bool is_word(char letter) {
  return std::isalnum(static_cast<u8>(letter)) || Token("_$%.").find(letter) != Token::npos;
}

std::vector<Token> split(std::string_view text) {
  std::vector<Token> tokens;
  for (std::size_t at = 0, end; at < text.size(); at = end) {
    end = at + 1;
    if (text.substr(at, 2) == "//") {
      end = text.find('\n', at);
    } else if (text[at] > ' ') {
      while (is_word(text[at]) && end < text.size()) {
        if (text.substr(end, 2) == "::") end += 2;
        if (!is_word(text[end])) break;
        ++end;
      }
      tokens.push_back(text.substr(at, end - at));
    }
  }
  return tokens;
}

u64 number(Token token) {
  const std::string digits(token);
  const bool is_float = digits.size() > 2 && Token("fFdD").find(digits[1]) != Token::npos;
  char* end;
  const u64 bits = std::strtoull(digits.c_str() + 2 * is_float, &end, is_float ? 16 : 0);
  if (*end && *end != 'U') throw Fault("cannot read the number " + digits);
  return bits;
}

// Makes room at the end of an area, and returns where that room starts.
int append(int& area_bytes, int bytes, int alignment) {
  const int start = (area_bytes + alignment - 1) / alignment * alignment;
  area_bytes = start + bytes;
  return start;
}

// The first pass finds the declarations and labels. The second reads the statements, which may name
// a label further on.
class Parser {
 public:
  explicit Parser(std::string_view text) : tokens_(split(text)) {}

  Syntax run() {
    while (at_ < tokens_.size()) outline();
    Requirements& needs = syntax_.requirements;
    for (const Variable& array : dynamic_arrays_)
      define(array.name, kSharedBase + append(needs.static_shared_bytes, 0, array.alignment));
    for (const Place& place : places_) {
      at_ = place.token;
      scope_ = place.scope;
      syntax_.statements.push_back(statement());
    }
    return std::move(syntax_);
  }

 private:
  // Inline assembly declares its own registers and labels, between braces.
  struct Scope {
    int parent = -1;
    std::unordered_map<Token, Term> names;
    std::unordered_map<Token, bool> series;  // Whether each one like %r<20> is wide.
  };
  struct Place {
    std::size_t token;
    int scope;
  };
  struct Variable {
    Token name;
    int bytes, alignment;
  };

  Token peek(int ahead = 0) const {
    require(at_ + ahead < tokens_.size(), "the PTX ends inside a statement");
    return tokens_[at_ + ahead];
  }
  Token next() {
    const Token token = peek();
    ++at_;
    return token;
  }
  bool accept(Token token) { return peek() == token && ++at_; }
  void expect(Token token) {
    if (!accept(token))
      throw Fault("expected " + std::string(token) + " before " + std::string(peek()));
  }
  void skip_statement() {
    while (next() != ";") continue;
  }

  void define(Token name, u64 value) { scopes_[scope_].names[name] = {false, false, value}; }

  Term add_register(int scope, Token name, bool is_wide, Token special = {}) {
    syntax_.registers.push_back({is_wide, std::string(special)});
    return scopes_[scope].names[name] = {true, false, syntax_.registers.size() - 1};
  }

  void outline() {
    if (accept("{")) {
      scopes_.push_back({scope_, {}, {}});
      scope_ = scopes_.size() - 1;
    } else if (accept("}")) {
      require(scope_ > 0, "a brace closes nothing");
      scope_ = scopes_[scope_].parent;
    } else if (peek()[0] == '.') {
      directive(next());
    } else if (peek(1) == ":") {
      define(next(), places_.size());
      expect(":");
    } else if (!accept(";")) {
      places_.push_back({at_, scope_});
      skip_statement();
    }
  }

  void directive(Token name) {
    Requirements& needs = syntax_.requirements;
    if (name == ".entry") {
      parameters();
    } else if (name == ".maxntid") {
      needs.most_threads = number(next());
      while (accept(",")) needs.most_threads *= number(next());
    } else if (name == ".minnctapersm") {
      needs.least_blocks = number(next());
    } else if (name.substr(0, 4) == ".reg") {
      registers(name.size() > 4 ? name.substr(4) : next());
    } else if (name == ".shared") {
      shared_variable(variable());
    } else if (name == ".local") {
      const Variable local = variable();
      define(local.name, append(needs.local_bytes, local.bytes, local.alignment));
    } else if (name == ".pragma") {
      skip_statement();
    } else if (name != ".extern" && name != ".visible" && name != ".weak") {
      throw Fault("unknown directive " + std::string(name));
    }
  }

  void parameters() {
    Requirements& needs = syntax_.requirements;
    next();
    expect("(");
    while (!accept(")")) {
      expect(".param");
      const auto [name, bytes, alignment] = variable();
      needs.parameter_offsets.push_back(append(needs.parameter_bytes, bytes, alignment));
      needs.parameter_sizes.push_back(bytes);
      define(name, needs.parameter_offsets.back());
      accept(",");
    }
  }

  void registers(Token type) {
    const bool is_wide = type.substr(2) == "64";
    do {
      const Token name = next();
      if (accept("<")) {
        scopes_[scope_].series[name] = is_wide;
        next();
        expect(">");
      } else {
        add_register(scope_, name, is_wide);
      }
    } while (accept(","));
  }

  Variable variable() {
    const int alignment = accept(".align") ? number(next()) : 0;
    const int element_bytes = number(next().substr(2)) / 8;
    if (accept(".ptr")) {  // What follows describes the memory that it points to.
      while (peek()[0] == '.' || is_digit(peek()[0])) next();
    }
    Variable variable{next(), element_bytes, std::max(alignment, element_bytes)};
    if (accept("[")) {
      variable.bytes *= peek() == "]" ? 0 : number(next());
      expect("]");
    }
    return variable;
  }

  void shared_variable(const Variable& shared) {
    if (std::find(tokens_.begin() + at_, tokens_.end(), shared.name) == tokens_.end()) return;
    if (shared.bytes == 0) return dynamic_arrays_.push_back(shared);
    int& area = syntax_.requirements.static_shared_bytes;
    define(shared.name, kSharedBase + append(area, shared.bytes, shared.alignment));
  }

  Statement statement() {
    Statement statement;
    const char* const start = peek().data();
    if (accept("@")) statement.guard = term();
    statement.opcode = next();
    while (peek() != ";") {
      statement.arguments.push_back(argument());
      accept(",");
    }
    statement.text.assign(start, peek().data());
    return statement;
  }

  Argument argument() {
    Argument argument;
    if (accept("[")) {
      argument = {{term()}, true, accept("+") ? static_cast<s32>(term().value) : 0};
      expect("]");
    } else if (accept("{")) {
      do argument.terms.push_back(term());
      while (accept(","));
      expect("}");
    } else {
      do argument.terms.push_back(term());
      while (accept("|"));
      if (!argument.terms[0].is_register && accept("+")) argument.terms[0].value += term().value;
    }
    return argument;
  }

  Term term() {
    if (accept("-")) return {false, false, -number(next())};
    if (is_digit(peek()[0])) return {false, false, number(next())};
    const bool is_negated = accept("!");
    Term named = look_up(next());
    named.is_negated = is_negated;
    return named;
  }

  Term look_up(Token name) {
    const Token stem = name.substr(0, name.find_last_not_of("0123456789") + 1);
    for (int scope = scope_; scope >= 0; scope = scopes_[scope].parent) {
      const auto& [parent, names, series] = scopes_[scope];
      if (const auto found = names.find(name); found != names.end()) return found->second;
      if (const auto found = series.find(stem); found != series.end())
        return add_register(scope, name, found->second);
    }
    if (name == "WARP_SZ") return {false, false, 32};
    if (name == "_") return add_register(0, name, true);
    if (name[0] == '%') return add_register(0, name, false, name);
    throw Fault("unknown name " + std::string(name));
  }

  const std::vector<Token> tokens_;
  std::size_t at_ = 0;
  std::vector<Scope> scopes_{1};
  int scope_ = 0;
  std::vector<Place> places_;
  std::vector<Variable> dynamic_arrays_;  // They start after all the static shared memory.
  Syntax syntax_;
};

}  // namespace

Syntax parse(std::string_view text) { return Parser(text).run(); }

}  // namespace emulator
