#include <doctest/doctest.h>

#include <string>
#include <vector>

#include "core/error.hpp"
#include "sinks/shell/script.hpp"

namespace {

// Each @ is a hole. Gives the script with V for each variable's name, or the error.
std::string script(const std::string& marked) {
  std::vector<std::string> literals(1);
  for (const char c : marked) {
    if (c == '@') {
      literals.emplace_back();
    } else {
      literals.back() += c;
    }
  }
  try {
    std::string text = rowcall::shell::script_of(literals).text;
    for (std::size_t hole = 0; hole + 1 < literals.size(); ++hole) {
      const std::string name = rowcall::shell::value_variable(hole);
      text.replace(text.find(name), name.size(), "V");
    }
    return text;
  } catch (const rowcall::Error& error) {
    return error.what();
  }
}

}  // namespace

TEST_CASE("a reference is quoted to suit its place") {
  CHECK(script(R"(echo @ "a @" 'b @')") == R"(echo "${V}" "a ${V}" 'b '"${V}"'')");
  CHECK(script(R"(echo \" @ "it's @" '"' @)") == R"(echo \" "${V}" "it's ${V}" '"' "${V}")");
  CHECK(script(R"x(echo "$(echo @ ")") @")x") == R"x(echo "$(echo "${V}" ")") ${V}")x");
  CHECK(script(R"x(echo "$(case a in a) echo @;; esac) @")x") ==
        R"x(echo "$(case a in a) echo "${V}";; esac) ${V}")x");
  CHECK(script(R"(echo "${a:-it's}" `date` $((1 << (2))) $$@ \$@)") ==
        R"(echo "${a:-it's}" `date` $((1 << (2))) $$"${V}" \$"${V}")");
  CHECK(script("true # it's @\necho a#b @") == "true # it's ${V}\necho a#b \"${V}\"");
  CHECK(script("cat <<-A <<'B'\nit's @\n\tA\n`\nB\necho @") ==
        "cat <<-A <<'B'\nit's ${V}\n\tA\n`\nB\necho \"${V}\"");
  CHECK(script("v=@ env w=@ prog") == R"(v="${V}" env w="${V}" prog)");
}

TEST_CASE("a template cannot pick the program") {
  for (const std::string text :
       {"@", "bin/@ a", "a; @", "a | '@'", "a &&\n@", "(@)", "echo $(@)", "$(echo @)", "v=1 @",
        "if @; then :; fi", "2>f @", "exec @", "/usr/bin/env -i @", "timeout 5 @", ". @", "sh @",
        "python3 -c x=@", "{ @; }"}) {
    CHECK_MESSAGE(script(text) == "a template cannot pick the program", text);
  }
  CHECK(script("PATH=@ prog") == "a template cannot set PATH, which picks the code that runs");
}

TEST_CASE("a template is refused where its value could be code") {
  CHECK(script("eval echo @") == "eval would read a template's value as code");
  CHECK(script("sudo -u kim bash -ec 'echo @'") == "an inner shell would read a template's value as code");
  CHECK(script("echo `echo @`") == "a template cannot stand between backticks");
  CHECK(script("echo \"$((1 + @))\"") ==
        "a template cannot stand in shell arithmetic, which would evaluate it");
  CHECK(script("[[ a && 1 -eq @ ]]") == "a template cannot stand in [[ ]], which may evaluate it");
  CHECK(script("echo ${a:@}") == "a template cannot stand in ${...}");
  CHECK(script("echo $'@'") == "a template cannot stand in $'...'");
  CHECK(script("echo $@") == "a template cannot stand right after $");
  CHECK(script("echo \\@") == "a template cannot stand right after \\");
  CHECK(script("echo >&@") == "a template cannot stand right after >&");
  CHECK(script("cat <<\\A\n@\nA") == "a template cannot stand in a here-document whose delimiter is quoted");
  CHECK(script("echo '@") == "a quote or a bracket is never closed");
  CHECK(script("echo $(echo @") == "a quote or a bracket is never closed");
}

TEST_CASE("holes in the target of a redirection are known") {
  const std::vector<bool> expected{false, true, false};
  CHECK(rowcall::shell::script_of({"echo ", " > out/", ".json ", ""}).names_file == expected);
}
