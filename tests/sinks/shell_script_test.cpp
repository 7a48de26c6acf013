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

TEST_CASE("the value of an option is not taken for the program") {
  for (const std::string text :
       {"timeout -s KILL 5 @", "timeout --signal KILL 5 @", "env -u X @", "sudo -u app @", "sudo -nu app @",
        "sudo --user app @", "flock f @", "runuser -u app -- @", "python3 -W ignore -c 'a @'",
        "python3.11 -c 'a @'", "perl -e a -e @", "perl -e a @", "bash -o pipefail @", "bash +e @"}) {
    CHECK_MESSAGE(script(text) == "a template cannot pick the program", text);
  }
  for (const std::string text : {"bash -ceuo pipefail @", "bash -c -o pipefail @", "docker exec c sh -c @"}) {
    CHECK_MESSAGE(script(text) == "an inner shell would read a template's value as code", text);
  }
  CHECK(script("sudo -u app ssh h 'a @'") == "ssh would read a template's value as code");
  CHECK(script("flock f -c 'a @'") == "flock would read a template's value as code");
  CHECK(script("runuser -l app -c 'a @'") == "runuser would read a template's value as code");
  CHECK(script("env -S 'sh -c' @") == "env would read a template's value as code");
}

TEST_CASE("a declaration cannot set what picks the code") {
  CHECK(script("export a=1 PATH=@") == "a template cannot set PATH, which picks the code that runs");
  CHECK(script("export @") == "a template cannot pick the variable");
}

TEST_CASE("a template is refused in input that is run") {
  for (const std::string text :
       {"sh <<E\na @\nE", "<<E bash -s x\n@\nE", "ssh -p 22 h <<E\n@\nE", "ssh h 'sudo bash -s' <<E\n@\nE",
        "sudo -u app python3 - <<E\n@\nE", "cat <<E | sh\n@\nE", "echo @ | cat |\nsh", "bash <<< @",
        "a=$(echo @ | sh)", "cat <<A\nA\nsh <<B\n@\nB"}) {
    CHECK_MESSAGE(script(text) == "a template cannot stand in input that is run as code", text);
  }
}

TEST_CASE("a value may be the argument or the input of a fixed program") {
  for (const std::string text :
       {"sh run.sh -c @", "sh -c 'a $1' sh @", "timeout -s KILL 5 prog @", "env -i prog @",
        "sudo -nu app prog @", "stdbuf -oL prog @", "flock f prog @", "runuser -u app -- prog @",
        "python3 -W ignore a.py @", "python3 -c code @", "perl -e code -- @", "export a=@",
        "ssh h 'cat > f' <<E\n@\nE", "sh run.sh <<E\n@\nE", "echo @ | python3 -c code",
        "echo @ | perl -ne code", "test @ || sh", "cat <<A; sh <<B\n@\nA\nb\nB",
        "v=@ sh <<'E'\necho \"$v\"\nE"}) {
    CHECK_MESSAGE(script(text).find("${V}") != std::string::npos, text);
  }
}
