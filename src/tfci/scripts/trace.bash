# The functions that a script calls once plain.py has rewritten it. Must work in bash 3.2.
# Given: prelude.bash; $__tfci_tfrun_runs_in; $__tfci_root and $__tfci_masked_root; and __tfci_load,
# which sets $__tfci_text to a file's text.

__tfci_steps=0 __tfci_at=0:1 __tfci_functions=' ' __tfci_mode=step __tfci_path=$PATH

# Ends the trace, from a subshell too: what follows can be known only by running it.
__tfci_stop() {
  __tfci_report stop "$__tfci_at" "$1"
  builtin kill -KILL $$
  builtin exit 1
}

# Takes the command's place, then its words with everything that is quoted blanked out.
__tfci_prepare() {
  __tfci_at=$1
  shift
  __tfci_shadow=("$@")
}

__tfci_refuse_patterns() {
  [[ $* != *[*?[]* ]] || __tfci_stop "a pattern that matches files"
}

__tfci_define() {
  ! builtin enable -- "$1" 2>/dev/null || __tfci_stop "a function that replaces the builtin \`$1\`"
  __tfci_functions+="$1 "
}

# Changes to the real folder, and leaves $PWD masked as trace.py masks the checkout's root.
__tfci_cd() {
  local __tfci_to=$1
  [[ $1 != "$__tfci_masked_root"* ]] || __tfci_to=$__tfci_root${1#"$__tfci_masked_root"}
  builtin cd "$__tfci_to" || return
  [[ $PWD != "$__tfci_root"* ]] || PWD=$__tfci_masked_root${PWD#"$__tfci_root"}
}

__tfci_source() {
  if [[ $1 == */utilities/setup.sh ]]; then
    __tfci_report_exports setup "$__tfci_at"
    __tfci_load setup
  elif ((__tfci_steps)); then
    __tfci_stop "\`source\` of a file that an earlier command may have changed"
  elif [[ $1 == /* ]]; then
    __tfci_load "$1"
  else
    __tfci_load "$PWD/$1"
  fi
}

# Takes the mode (see plain.py), then the command.
__tfci_run() {
  local __tfci_where=host __tfci_mode=$__tfci_mode
  [[ $__tfci_mode == pure ]] || __tfci_mode=$1
  shift
  if [[ ${1-} == tfrun && $__tfci_functions != *' tfrun '* && ${__tfci_has_tfrun-} ]]; then
    __tfci_where=$__tfci_tfrun_runs_in __tfci_shadow=("${__tfci_shadow[@]:1}")
    shift
  fi
  (($#)) || __tfci_stop "an empty command"
  if [[ $__tfci_where == container ]]; then
    __tfci_record "$@"
  elif [[ $__tfci_functions == *" $1 "* ]]; then
    [[ $__tfci_mode != optional ]] || __tfci_stop "a function whose failure is ignored"
    ((${#FUNCNAME[@]} < 50)) || __tfci_stop "deep recursion"
    __tfci_refuse_patterns "${__tfci_shadow[@]}"
    "$@"
  elif [[ $1 != uname ]] && builtin declare -F -- "$1" >/dev/null; then
    __tfci_stop "the function \`$1\`, which is defined outside the script"
  elif builtin enable -- "$1" 2>/dev/null; then
    __tfci_builtin "$@"
  elif [[ $__tfci_mode == pure ]] && __tfci_has_no_effect "$@"; then
    __tfci_refuse_patterns "${__tfci_shadow[@]}"
    "$@"
  else
    __tfci_record "$@"
  fi
}

__tfci_record() {
  [[ $__tfci_mode != pure ]] || __tfci_stop "the output or status of \`$1\`"
  [[ $- == *e* ]] || __tfci_stop "a command that runs without \`set -e\`"
  ((++__tfci_steps < 1000)) || __tfci_stop "over a thousand commands"
  __tfci_report_exports exports
  __tfci_report shadow "${__tfci_shadow[@]}"
  __tfci_report command "$__tfci_at" "$PWD" "$__tfci_where" "$__tfci_mode" "$__tfci_functions" "$@"
}

__tfci_builtin() {
  __tfci_refuse_patterns "${__tfci_shadow[@]}"
  case $1 in
    echo | printf)
      # With -v or %n, printf assigns to a variable, whose subscript could run a command.
      [[ $1 == echo || (${2-} != -* && ${2-} != *%*([!a-zA-Z%])[n\(]*) ]] || __tfci_stop "\`printf $2\`"
      if [[ $__tfci_mode == pure ]]; then "$@"; else __tfci_report print "$("$@")"; fi
      ;;
    cd)
      ((!__tfci_steps)) || __tfci_stop "\`cd\` to a folder that an earlier command may have made"
      [[ $# == 2 && $2 != -* ]] || __tfci_stop "\`cd\` with options"
      __tfci_cd "$2"
      ;;
    pwd)
      [[ $# == 1 || $__tfci_root == "$__tfci_masked_root" ]] || __tfci_stop "\`pwd\` with options"
      if [[ $__tfci_mode != pure ]]; then __tfci_report print "$PWD"; elif (($# > 1)); then "$@"; else echo "$PWD"; fi
      ;;
    true | false | :) "$@" ;;
    *) __tfci_stop "the builtin \`$1\`" ;;
  esac
}

# The tools that may run during a trace: they read only their arguments and their input.
__tfci_has_no_effect() {
  [[ $PATH == "$__tfci_path" ]] || return 1
  local __tfci_tool=$1
  shift
  case $__tfci_tool in
    uname | basename | dirname | tr | nproc) ;;
    cut) [[ $# == 2 && $1 == -d? && $2 == -f* ]] ;;
    grep)
      while [[ ${1-} == -+([EFPGiqovwxc]) ]]; do shift; done
      [[ $# == 1 && $1 != -* ]]
      ;;
    sed)
      while [[ ${1-} == -[Ere] ]]; do shift; done
      # One s command: exactly three delimiters, and no flag that writes or runs anything.
      [[ $# == 1 && $1 == s[/\|,#@:]* && $1 != *$'\n'* ]] || return 1
      local __tfci_mark=${1:1:1}
      [[ ${1//[!$__tfci_mark]/} == ??? && ${1##*"$__tfci_mark"} == *([gI0-9]) ]]
      ;;
    *) return 1 ;;
  esac
}

unset -f powershell netsh
unalias source .
trap '__tfci_report exit "$__tfci_at"' EXIT
set -f
