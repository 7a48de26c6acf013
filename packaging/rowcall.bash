# shellcheck shell=bash
# Completion for rowcall. Commands and options are read from --help, so that they cannot fall behind.

_rowcall_jobs() {
  local index config=()
  for ((index = 2; index < COMP_CWORD - 1; index++)); do
    case ${COMP_WORDS[index]} in
      -c | --config) config=(--config "${COMP_WORDS[index + 1]}") ;;
    esac
  done
  "$1" status --json "${config[@]}" 2>/dev/null | tr -d ' \n' |
    sed -E 's/"(tables|sinks)":\[[^]]*\]//g' | grep -oE '"name":"[^"]+"' | cut -d '"' -f 4
}

_rowcall() {
  local program=$1 current=$2 previous=$3 words=
  if ((COMP_CWORD == 1)); then
    words="--help --version $("$program" --help | sed -nE 's/^  ([a-z-]+) .*/\1/p')"
  elif [[ $current == -* ]]; then
    words=$("$program" "${COMP_WORDS[1]}" --help 2>/dev/null | grep -oE -- '--[a-z][a-z-]*' | sort -u)
  else
    case $previous in
      --status) words="queued running ok failed skipped" ;;
      --alert) words="unwell recovered" ;;
      --event) words="insert update delete" ;;
      --to | --start) words="now beginning" ;;
      --job | capture | test | why | retry | discard | pause | resume | reset | rename | forget | fire | replay | verify)
        words=$(_rowcall_jobs "$program")
        ;;
    esac
  fi
  mapfile -t COMPREPLY < <(compgen -W "$words" -- "$current")
}

complete -o default -F _rowcall rowcall
