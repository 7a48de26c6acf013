#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <utility>

#include "core/expr/functions/library.hpp"
#include "core/expr/jsonata/arithmetic.hpp"
#include "core/expr/jsonata/lexer.hpp"
#include "core/expr/jsonata/syntax.hpp"

namespace rowcall::jsonata {
namespace {

using Type = Token::Type;

constexpr int max_nesting = 200;
constexpr int negation_power = 70;

struct Operator {
  std::string_view text;
  int power;  // Higher binds tighter.
  Form form = Form::literal;
};

// Those without a form have a grammar of their own.
constexpr auto operators = std::to_array<Operator>({
    {"[", 80},
    {"(", 80},
    {"@", 80},
    {"#", 80},
    {".", 75},
    {"{", 70},
    {"*", 60, Form::arithmetic},
    {"/", 60, Form::arithmetic},
    {"%", 60, Form::arithmetic},
    {"+", 50, Form::arithmetic},
    {"-", 50, Form::arithmetic},
    {"&", 50, Form::concatenation},
    {"=", 40, Form::equal},
    {"!=", 40, Form::not_equal},
    {"<", 40, Form::less},
    {"<=", 40, Form::less_or_equal},
    {">", 40, Form::greater},
    {">=", 40, Form::greater_or_equal},
    {"in", 40, Form::in},
    {"~>", 40, Form::chain},
    {"??", 40, Form::if_missing},
    {"?:", 40, Form::if_false},
    {"^", 40},
    {"and", 30, Form::conjunction},
    {"or", 25, Form::disjunction},
    {"?", 20},
    {":=", 10},
});

const Operator* operator_of(const Token& token) {
  if (token.type != Type::symbol && token.type != Type::word) return nullptr;
  const auto* found = std::ranges::find(operators, token.text, &Operator::text);
  return found != operators.end() ? found : nullptr;
}

// A path that is one name, with nothing but filters after it.
bool is_lone_name(const Node& node) {
  return node.form == Form::path && node.operands.size() == 1 && node.operands[0]->form == Form::name &&
         node.grouping == nullptr;
}

// An operator-precedence parser. `token_` is the first token not yet consumed, and the lexer never reads
// beyond it, since the text after a template's }} is not JSONata.
class Parser {
 public:
  Parser(std::string_view source, std::size_t start, bool in_hole)
      : source_(source), lexer_(source, start), token_(lexer_.next()), in_hole_(in_hole) {}

  Syntax parse() && {
    syntax_.top = expression();
    syntax_.end = token_.position;
    if (in_hole_ && !source_.substr(syntax_.end).starts_with("}}")) unexpected("an operator or }}");
    if (!in_hole_ && token_.type != Type::end) unexpected("an operator");
    resolve_functions(syntax_, source_);
    return std::move(syntax_);
  }

 private:
  [[noreturn]] void fail(std::size_t position, std::string_view cause, std::string hint = {}) const {
    throw error_at(source_, position, cause, std::move(hint));
  }

  [[noreturn]] void unexpected(std::string_view wanted) const {
    std::string hint;
    if (token_.is("=") || token_.is(">") || token_.is("!")) hint = "comparisons are =, !=, <, <=, > and >=";
    if (token_.is("&") || token_.is("|") || token_.text == "AND" || token_.text == "OR") {
      hint = "conditions are joined with `and` and `or`, in lower case";
    }
    fail(token_.position, fmt::format("expected {}", wanted), hint);
  }

  [[noreturn]] void refuse(std::size_t position, std::string_view feature) const {
    fail(position, fmt::format("{} is not supported", feature));
  }

  Token advance() { return std::exchange(token_, lexer_.next()); }

  bool accept(std::string_view symbol) {
    if (!token_.is(symbol)) return false;
    advance();
    return true;
  }

  void expect(std::string_view symbol) {
    if (!accept(symbol)) unexpected(symbol);
  }

  Node* make(Form form, const Token& token, std::vector<Node*> operands = {}) {
    return &syntax_.nodes.emplace_back(
        Node{.form = form, .position = token.position, .text = token.text, .operands = std::move(operands)});
  }

  Node* literal(const Token& token, Json value) {
    Node* node = make(Form::literal, token);
    node->literal = std::move(value);
    return node;
  }

  Node* name(const Token& token) { return make(Form::path, token, {make(Form::name, token)}); }

  // Items between commas, and the closing bracket.
  template <typename ReadItem>
  void list(std::string_view closing, ReadItem read_item) {
    if (accept(closing)) return;
    do {
      read_item();
    } while (accept(","));
    if (!accept(closing)) unexpected(fmt::format("a comma or {}", closing));
  }

  Node* expression(int power = 0) {
    if (++nesting_ > max_nesting) {
      fail(token_.position, fmt::format("the expression is nested deeper than {} levels", max_nesting));
    }
    Node* left = operand();
    for (const Operator* next = nullptr; (next = operator_of(token_)) != nullptr && next->power > power;) {
      left = operation(left, *next);
    }
    --nesting_;
    return left;
  }

  Node* operand() {
    switch (token_.type) {
      case Type::string: {
        const Token token = advance();
        return literal(token, token.text);
      }
      case Type::number:
        return number(advance());
      case Type::quoted_name:
        return name(advance());
      case Type::word:
        return word(advance());
      case Type::variable: {
        const Token token = advance();
        return make(token.text.empty()  ? Form::input
                    : token.text == "$" ? Form::root
                                        : Form::variable,
                    token);
      }
      default:
        return symbol_operand();
    }
  }

  Node* number(const Token& token) {
    try {
      return literal(token, from_decimal(Decimal::parse(token.text)));
    } catch (const Error& error) {
      fail(token.position, error.what());
    }
  }

  Node* word(const Token& token) {
    if (token.text == "null") return literal(token, Json());
    if (token.text == "true" || token.text == "false") return literal(token, token.text == "true");
    if ((token.text == "function" || token.text == "λ") && accept("(")) return lambda(token);
    return name(token);
  }

  Node* symbol_operand() {
    if (token_.is("(")) return block(advance());
    if (token_.is("[")) return array(advance());
    if (token_.is("{")) return object(advance());
    if (token_.is("-")) return negation(advance());
    if (token_.is("*")) return make(Form::wildcard, advance());
    if (token_.is("**")) return make(Form::descendants, advance());
    if (token_.is("/")) {
      Node* node = make(Form::regex, token_);
      node->regex = lexer_.regex();
      advance();
      return node;
    }
    if (token_.is("@") || token_.is("#")) return column_side(advance());
    if (token_.is("%")) refuse(token_.position, "the parent operator %");
    if (token_.is("|")) refuse(token_.position, "the transform operator |...|");
    unexpected("a value");
  }

  Node* column_side(const Token& sign) {
    if (!in_hole_) {
      fail(sign.position, fmt::format("{}column works only between {{{{ and }}}}", sign.text),
           "write data.oldData.column or data.newData.column");
    }
    if (token_.type != Type::word && token_.type != Type::quoted_name) unexpected("a column's name");
    Node* row = make(sign.is("@") ? Form::old_data : Form::new_data, sign);
    return make(Form::path, sign, {row, make(Form::name, advance())});
  }

  Node* negation(const Token& sign) {
    Node* value = expression(negation_power);
    if (value->form == Form::literal && value->literal.type() == Json::Type::number && value->is_bare()) {
      return literal(sign, negate(value->literal));
    }
    return make(Form::negation, sign, {value});
  }

  Node* block(const Token& opening) {
    Node* node = make(Form::block, opening);
    while (!token_.is(")")) {
      node->operands.push_back(expression());
      if (!accept(";")) break;
    }
    expect(")");
    return node;
  }

  Node* array(const Token& opening) {
    Node* node = make(Form::array, opening);
    list("]", [&] {
      Node* item = expression();
      if (token_.is("..")) {
        const Token dots = advance();
        item = make(Form::range, dots, {item, expression()});
      }
      node->operands.push_back(item);
    });
    return node;
  }

  Node* object(const Token& opening) {
    Node* node = make(Form::object, opening);
    list("}", [&] {
      node->operands.push_back(expression());
      expect(":");
      node->operands.push_back(expression());
    });
    return node;
  }

  Node* lambda(const Token& keyword) {
    Node* node = make(Form::lambda, keyword);
    list(")", [&] {
      if (token_.type != Type::variable) unexpected("a parameter, such as $x");
      node->parameters.push_back(advance().text);
    });
    if (token_.is("<")) refuse(token_.position, "a function signature");
    expect("{");
    node->operands.push_back(expression());
    expect("}");
    return node;
  }

  Node* operation(Node* left, const Operator& kind) {
    if (token_.is("@")) refuse(token_.position, "the context binding operator @");
    if (token_.is("#")) refuse(token_.position, "the position binding operator #");
    const Token token = advance();
    if (token.is("[")) return filter(left, token);
    if (token.is("(")) return call(left);
    if (token.is(".")) return join(left, expression(kind.power));
    if (token.is("{")) return group(left, token);
    if (token.is("^")) return sort(left, token);
    if (token.is("?")) return condition(left, token);
    if (token.is(":=")) return bind(left, token);

    // A default takes in all that follows it, as the last branch of a condition does.
    const bool is_default = kind.form == Form::if_missing || kind.form == Form::if_false;
    Node* right = expression(is_default ? 0 : kind.power);
    Node* node = make(kind.form, token, {left, right});
    if (kind.form == Form::chain) {
      right->chained = right->form == Form::call;
      node->keep_array = left->keep_array || right->keep_array;
    }
    return node;
  }

  Node* filter(Node* left, const Token& opening) {
    if (accept("]")) {
      left->keep_array = true;
      if (left->form == Form::path && left->operands.back()->form == Form::name &&
          left->grouping == nullptr) {
        left->operands.back()->keep_array = left->keep_singleton = true;
      }
      return left;
    }
    Node* target = left->form == Form::path ? left->operands.back() : left;
    if (target->grouping != nullptr) {
      fail(opening.position, "a filter cannot follow a grouping", "put the grouping in parentheses");
    }
    Node* test = expression();
    expect("]");
    (target == left ? target->filters : target->step_filters).push_back(test);
    return left;
  }

  Node* call(Node* function) {
    if (is_lone_name(*function) && find_builtin(function->text) != nullptr) {
      fail(function->position, fmt::format("{} is not a function", function->text),
           fmt::format("the name of a function starts with $, as in ${}()", function->text));
    }
    Node* node = make(Form::call, {Type::symbol, {}, function->position}, {function});
    list(")", [&] {
      if (token_.is("?")) refuse(token_.position, "partial application");
      node->operands.push_back(expression());
    });
    return node;
  }

  Node* as_path(Node* node) {
    return node->form == Form::path ? node : make(Form::path, {Type::symbol, {}, node->position}, {node});
  }

  void check_step(Node& path, Node& step) const {
    if (step.form == Form::literal) {
      if (step.literal.type() != Json::Type::string) {
        fail(step.position, "this value cannot be a step of a path", "put such a name in `backticks`");
      }
      step.form = Form::name;
    }
    path.keep_singleton = path.keep_singleton || step.keep_array;
    step.constructed = step.form == Form::array;
  }

  Node* join(Node* left, Node* right) {
    Node* path = as_path(left);
    if (right->form != Form::path) right->step_filters = std::exchange(right->filters, {});
    check_step(*path, *path->operands.front());
    for (Node* step : as_path(right)->operands) {
      check_step(*path, *step);
      path->operands.push_back(step);
    }
    return path;
  }

  Node* group(Node* left, const Token& opening) {
    if (left->grouping != nullptr) fail(opening.position, "a step can have only one grouping");
    left->grouping = object(opening);
    return left;
  }

  Node* sort(Node* left, const Token& caret) {
    Node* step = make(Form::sort, caret);
    expect("(");
    if (token_.is(")")) unexpected("a value to sort by");
    list(")", [&] {
      const bool descending = !accept("<") && accept(">");
      step->operands.emplace_back(expression())->descending = descending;
    });
    Node* path = as_path(left);
    path->operands.push_back(step);
    return path;
  }

  Node* condition(Node* test, const Token& mark) {
    Node* node = make(Form::condition, mark, {test, expression()});
    if (accept(":")) node->operands.push_back(expression());
    return node;
  }

  Node* bind(const Node* variable, const Token& sign) {
    if (variable->form != Form::variable || !variable->is_bare()) {
      fail(sign.position, "the left side of := must be a variable, such as $x");
    }
    return make(Form::bind, {Type::variable, variable->text, sign.position}, {expression()});
  }

  std::string_view source_;
  Lexer lexer_;
  Token token_;
  bool in_hole_;
  int nesting_ = 0;
  Syntax syntax_;
};

}  // namespace

Syntax parse_expression(std::string_view source) {
  return Parser(source, 0, false).parse();
}

Syntax parse_hole(std::string_view source, std::size_t start) {
  return Parser(source, start, true).parse();
}

}  // namespace rowcall::jsonata
