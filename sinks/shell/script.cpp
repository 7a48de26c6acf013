#include "sinks/shell/script.hpp"

#include <fmt/core.h>

#include <algorithm>
#include <initializer_list>
#include <string_view>
#include <utility>

#include "core/error.hpp"
#include "sinks/shell/program.hpp"

namespace rowcall::shell {
namespace {

constexpr char hole_mark = '\0';  // No setting can hold one.
constexpr int deepest_nesting = 64;

enum class Quoting { none, single, expanding };

struct Hole {
  Quoting quoting;
  bool names_file = false;
};

[[noreturn]] void refuse(std::string_view where,
                         std::string hint = "first copy it to a variable: v={{ ... }}") {
  throw Error(fmt::format("a template cannot stand {}", where), std::move(hint));
}

[[noreturn]] void refuse_in_code() {
  refuse("in input that is run as code", "keep the code fixed, and give it the value in a variable");
}

// Follows the shell's grammar just far enough to know what surrounds each hole.
class Scanner {
 public:
  explicit Scanner(std::string_view text) : rest_(text) {}

  std::vector<Hole> holes() {
    commands(false);
    return holes_;
  }

 private:
  struct HereDocument {
    std::string delimiter;
    bool quoted;
    bool strips_tabs;
    bool is_code = false;
  };

  // What is known of the command being read.
  struct Command {
    std::vector<std::string> words;
    int open_cases = 0;
    bool in_brackets = false;
    // Where its pipeline begins among the holes and the here-documents.
    std::size_t first_hole = 0;
    std::size_t first_document = 0;
    bool fed_a_value = false;  // By a pipe or a here-string.
  };

  bool take(std::string_view start) {
    if (!rest_.starts_with(start)) return false;
    rest_.remove_prefix(start.size());
    return true;
  }

  char next() {
    if (rest_.empty()) throw Error("a quote or a bracket is never closed");
    const char c = rest_.front();
    rest_.remove_prefix(1);
    return c;
  }

  bool at(std::string_view any_of) const { return !rest_.empty() && any_of.find(rest_[0]) != any_of.npos; }
  bool at_hole() const { return rest_.starts_with(hole_mark); }

  void commands(bool in_parentheses) {
    if (++depth_ > deepest_nesting) throw Error("it is nested too deeply");
    Command command;
    begin_pipeline(command);
    while (in_parentheses || !rest_.empty()) {
      if (take(" ") || take("\t") || take("\\\n")) continue;
      if (at("#")) {
        while (!rest_.empty() && !at("\n")) note(next(), Quoting::expanding);
      } else if (at("<>")) {
        redirection(command);
      } else if (take("((")) {
        arithmetic('(', ')', 2);
      } else if (rest_.empty() || at("\n;&|()")) {
        const char separator = take("||") ? ';' : next();
        end_command(command);
        if (separator == ')' && command.open_cases == 0 && in_parentheses) break;
        if (separator == '(') commands(true);
        if (separator == '\n') here_documents();
        if (separator == '|') {
          command.fed_a_value = holes_.size() > command.first_hole;
        } else if (!command.words.empty()) {
          begin_pipeline(command);
        }
        command.words.clear();
      } else {
        command_word(command);
      }
    }
    end_command(command);
    --depth_;
  }

  void begin_pipeline(Command& command) const {
    command.first_hole = holes_.size();
    command.first_document = waiting_documents_.size();
    command.fed_a_value = false;
  }

  void end_command(const Command& command) {
    if (!runs_its_input(command.words)) return;
    if (command.fed_a_value) refuse_in_code();
    for (std::size_t index = command.first_document; index < waiting_documents_.size(); ++index) {
      waiting_documents_[index].is_code = true;
    }
  }

  void command_word(Command& command) {
    const std::size_t holes_before = holes_.size();
    std::string text = word();
    if (holes_.size() > holes_before) {
      if (command.in_brackets) refuse("in [[ ]], which may evaluate it", "use [ ] instead");
      allow_template_in_word(command.words, text);
    }
    if (text == "[[" || text == "]]") command.in_brackets = text == "[[";
    const bool is_descriptor = at("<>") && text.find_first_not_of("0123456789") == std::string::npos;
    if (is_descriptor) return;
    if (command.words.empty()) {
      if (text == "case") ++command.open_cases;
      if (text == "esac" && command.open_cases > 0) --command.open_cases;
      for (const char* keyword : {"!", "{", "do", "elif", "else", "if", "then", "until", "while"}) {
        if (text == keyword) return;
      }
    }
    command.words.push_back(std::move(text));
  }

  void redirection(Command& command) {
    const auto operators = {"<<<", "<<-", "<<", "<&", ">&", ">>", ">|", "<>", "<", ">"};
    const std::string_view which = *std::ranges::find_if(operators, [this](auto each) { return take(each); });
    while (at(" \t")) next();
    const std::size_t holes_before = holes_.size();
    const std::string_view from = rest_;
    std::string target = word();
    if (which == "<<<") {
      command.fed_a_value = command.fed_a_value || holes_.size() > holes_before;
      return;
    }
    const bool here = which.starts_with("<<");
    if (holes_.size() > holes_before && (here || which.ends_with('&'))) {
      refuse(fmt::format("right after {}", which), "");
    }
    for (std::size_t hole = holes_before; hole < holes_.size(); ++hole) holes_[hole].names_file = true;
    if (here) {
      const bool quoted = from.find_first_of("'\"\\") < from.size() - rest_.size();
      waiting_documents_.push_back({std::move(target), quoted, which == "<<-"});
    }
  }

  void here_documents() {
    for (const HereDocument& document : std::exchange(waiting_documents_, {})) {
      std::string_view after = rest_;
      std::size_t size = 0;
      while (!after.empty()) {
        std::string_view line = after.substr(0, after.find('\n'));
        after.remove_prefix(std::min(line.size() + 1, after.size()));
        while (document.strips_tabs && line.starts_with('\t')) line.remove_prefix(1);
        if (line == document.delimiter) break;
        size = rest_.size() - after.size();
      }
      rest_ = rest_.substr(0, size);
      if (document.is_code && rest_.find(hole_mark) != rest_.npos) refuse_in_code();
      if (document.quoted && rest_.find(hole_mark) != rest_.npos) {
        refuse("in a here-document whose delimiter is quoted", "write the delimiter without quotes");
      }
      while (!document.quoted && !rest_.empty()) piece(Quoting::expanding);
      rest_ = after;
    }
  }

  // The word's text without its quotes.
  std::string word() {
    std::string text;
    while (!rest_.empty() && !at(" \t\n;&|()<>")) text += part_of_word();
    return text;
  }

  std::string part_of_word() {
    std::string text;
    if (take("'")) {
      while (!take("'")) text += note(next(), Quoting::single);
    } else if (take("\"")) {
      while (!take("\"")) text += piece(Quoting::expanding);
    } else if (take("$'")) {
      without_holes("in $'...'", [this] { skip_to('\''); });
    } else {
      text = piece(Quoting::none);
    }
    return text;
  }

  // One character, escape or expansion. Gives the character that stands for it in its word.
  char piece(Quoting quoting) {
    const char c = note(next(), quoting);
    if ((c == '\\' || c == '$') && at_hole()) {
      refuse(fmt::format("right after {}", c), fmt::format("for a plain {0} write \\{0}", c));
    }
    if (c == '\\' && !rest_.empty()) return next();
    if (c == '`')
      without_holes(
          "between backticks", [this] { skip_to('`'); }, "write $(...) instead");
    if (c == '$') expansion(quoting);
    return c;
  }

  void expansion(Quoting quoting) {
    if (take("$")) return;
    if (take("((")) {
      arithmetic('(', ')', 2);
    } else if (take("[")) {
      arithmetic('[', ']', 1);
    } else if (take("(")) {
      commands(true);
    } else if (take("{")) {
      if (++depth_ > deepest_nesting) throw Error("it is nested too deeply");
      without_holes("in ${...}", [&] {
        while (!take("}")) {
          if (quoting == Quoting::none || at("\"")) {
            part_of_word();
          } else {
            piece(quoting);
          }
        }
      });
      --depth_;
    }
  }

  void arithmetic(char opening, char closing, int open) {
    while (open > 0) {
      const char c = next();
      if (c == hole_mark)
        refuse("in shell arithmetic, which would evaluate it", "calculate inside the {{ }}");
      open += int(c == opening) - int(c == closing);
    }
  }

  void skip_to(char end) {
    for (char c = next(); c != end; c = next()) note(c == '\\' ? next() : c, Quoting::none);
  }

  template <typename Scan, typename... Hint>
  void without_holes(std::string_view where, Scan scan, const Hint*... hint) {
    const std::size_t holes_before = holes_.size();
    scan();
    if (holes_.size() > holes_before) refuse(where, hint...);
  }

  char note(char c, Quoting quoting) {
    if (c == hole_mark) holes_.push_back({quoting});
    return c;
  }

  std::string_view rest_;
  std::vector<Hole> holes_;
  std::vector<HereDocument> waiting_documents_;
  int depth_ = 0;
};

}  // namespace

std::string value_variable(std::size_t hole) {
  return fmt::format("ROWCALL_VALUE_{}", hole + 1);
}

ShellScript script_of(const std::vector<std::string>& literals) {
  ShellScript script{literals[0]};
  if (literals.size() == 1) return script;

  std::string marked = literals[0];
  for (std::size_t index = 1; index < literals.size(); ++index) marked += hole_mark + literals[index];
  const std::vector<Hole> holes = Scanner(marked).holes();
  for (std::size_t index = 0; index + 1 < literals.size(); ++index) {
    const Hole& hole = holes.at(index);
    std::string reference = fmt::format("${{{}}}", value_variable(index));
    if (hole.quoting != Quoting::expanding) reference = fmt::format("\"{}\"", reference);
    if (hole.quoting == Quoting::single) reference = fmt::format("'{}'", reference);
    script.text += reference + literals[index + 1];
    script.names_file.push_back(hole.names_file);
  }
  return script;
}

}  // namespace rowcall::shell
