#pragma once

#include <span>
#include <string>
#include <string_view>

// Keeps values from deciding which code runs, as far as the words of a command show it.
namespace rowcall::shell {

// Whether the word has the form NAME=...
bool is_assignment(std::string_view word);

bool is_shell_option(std::string_view word);
// Whether these words start a shell whose next operand is its script, as after `sh -c`.
bool introduces_script(std::span<const std::string> words);
// Whether this command takes its stdin for code, as a bare `sh` does.
bool runs_its_input(std::span<const std::string> words);

// Each throws Error if a template may not stand in that word, or in the value of that variable.
void allow_template_in_word(std::span<const std::string> words_before, std::string_view word);
void allow_template_in_variable(std::string_view name);

}  // namespace rowcall::shell
