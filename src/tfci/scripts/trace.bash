# Makes a CI script report its commands and run none of them. Must work in bash 3.2.
# Given: prelude.bash; $__tfci_tfrun_runs_in; $__tfci_no_path; $__tfci_failing, the number of a
# command that is to seem to fail.

# Standard input is /dev/null. macOS tells two descriptors alike, but not a descriptor and a path.
exec 8<&0 9>&1
__tfci_count=0 __tfci_path=$PATH __tfci_line=0 __tfci_command= __tfci_reading=()
PATH=$__tfci_no_path

__tfci_report_here() {
  __tfci_report "$1" "${__tfci_reading[0]-}" "$__tfci_line" "$__tfci_command" "${@:2}"
}

__tfci_refuse() {
  __tfci_report_here refuse "$1"
  kill -KILL $$
  exit 1
}

__tfci_record() {
  set +T
  local __tfci_status_is_read=1 __tfci_out=/dev/fd/1
  if ((BASH_SUBSHELL)) || [[ ! ($__tfci_out -ef /dev/fd/9 || $__tfci_out -ef /dev/fd/8) ]]; then
    __tfci_refuse "uses the output of \`$2\`, or runs it in a pipe or subshell"
  fi
  [[ /dev/fd/0 -ef /dev/fd/8 ]] || __tfci_refuse "feeds input to \`$2\`"
  if [[ $- == *e* ]]; then
    # Under `if`, `!`, `&&` or `||`, bash ignores `set -e`, and the ERR trap with it.
    set +e
    trap __tfci_status_is_read= ERR
    false
    trap - ERR
    set -e
  fi
  [[ $1 == container ]] || __tfci_report_exports exports
  __tfci_report_here command "$PWD" "$__tfci_status_is_read" "$@"
  set -T
  return $((++__tfci_count == __tfci_failing))
}

__tfci_really() {
  local PATH=$__tfci_path
  builtin command "$@"
}

tfrun() { __tfci_record "$__tfci_tfrun_runs_in" "$@"; }

# Text tools compute the script's arguments, so they do run, unless they are there for an effect.
__tfci_text_tool() {
  local __tfci_status=0
  if [[ $1 != grep && $1 != which && $BASH_SUBSHELL == 0 || $* == sed*' -i'* ]]; then
    __tfci_record host "$@"
    return
  fi
  if ((__tfci_count)) && [[ $1 != *name && ($* == *[\ /]bazel-* || $* == *"$TFCI_OUTPUT_DIR"*) ]]; then
    __tfci_refuse "reads a file that the build has yet to make"
  fi
  __tfci_really "$@" || __tfci_status=$?
  case $__tfci_status:$1 in
    0:* | 1:grep | 1:which) return $__tfci_status ;;
    *) __tfci_refuse "fails in \`$1\`" ;;
  esac
}
for __tfci_tool in awk basename cat cut date dirname expr grep head nproc realpath sed seq sort \
  tail tr uniq wc which; do
  eval "$__tfci_tool() { __tfci_text_tool $__tfci_tool \"\$@\"; }"
done
[[ $__tfci_uname ]] || uname() { command uname "$@"; }
unset -f powershell netsh

command() {
  if [[ $1 == -[vV] || $1 == uname ]]; then
    __tfci_really "$@"
  else
    __tfci_record host "$@"
  fi
}

# The settings are already in the environment, so setup.sh has nothing to add.
__tfci_enter() {
  __tfci_text=
  [[ $1 == */utilities/setup.sh ]] || __tfci_read "$1" || __tfci_refuse "cannot read $1"
  __tfci_text=${__tfci_text//BASH_REMATCH/__tfci_rematch}
  __tfci_reading=("$1" ${__tfci_reading[@]+"${__tfci_reading[@]}"})
}
__tfci_leave() {
  (($1)) || __tfci_reading=("${__tfci_reading[@]:1}")
  return "$1"
}

__tfci_piece='("(\\.|[^"\\])*"|'\''[^'\'']*'\''|\\.|[^ "'\''\\])'
__tfci_program="^([A-Za-z_][A-Za-z_0-9]*=$__tfci_piece* +)*($__tfci_piece+)"
__tfci_assignment='^((export|local|declare|readonly)( -[a-zA-Z]+)* )?[A-Za-z_][A-Za-z_0-9]*(\[.*\])?\+?='
__tfci_writes="^($__tfci_piece| )* [0-9&]?>[>|]? ($__tfci_piece+)"
__tfci_tests_output='^(\[\[?|test) (.* )?-[defrsx] [^ ]*(OUTPUT_DIR|bazel-)'

# Runs before each of the script's commands. Bash 3.2 has no hook for unknown programs, and no bash
# has one for programs named by path, so this defines a recorder under the name just in time.
__tfci_intercept() {
  if ((__tfci_count)) && [[ $1 == *OUTPUT_DIR* || $1 == *bazel-* ]] && [[ $1 =~ $__tfci_tests_output ]]; then
    __tfci_refuse "tests a file that the build has yet to make"
  fi
  case $1 in '[['* | '(('* | 'for '* | 'case '*) return 0 ;; esac
  if [[ $1 == *'>'* && $1 =~ $__tfci_writes && ${BASH_REMATCH[4]} != /dev/* ]]; then
    __tfci_refuse "writes a file by redirection"
  fi
  if [[ ${1%% *} != *[!A-Za-z0-9_./-]* ]]; then
    set -- "${1%% *}"  # Most commands start with a plain word, which needs no slow regex.
  else
    # An assignment of this shape runs nothing but subshells, which come through here themselves.
    [[ ($1 == *[\)\`] || $1 == *[\)\`]\") && $1 =~ $__tfci_assignment ]] && return 0
    [[ $1 =~ $__tfci_program ]] || return 0
    set -- "${BASH_REMATCH[4]}"
    [[ $1 != *=* || ! $1 =~ $__tfci_assignment ]] || return 0
    [[ $1 != *'$('* && $1 != *'`'* ]] || __tfci_refuse "hides which program it runs"
    eval "set -- $1"
  fi
  [[ ${1-} ]] || return 0
  [[ $1 != exec ]] || __tfci_refuse "replaces the shell, or its output, with \`exec\`"
  local PATH=$__tfci_no_path
  # With no PATH, a bare name that bash knows is a function or a builtin.
  [[ $1 != */* ]] && builtin type -t -- "$1" >/dev/null && return 0
  eval "function $1 { __tfci_record host '$1' \"\$@\"; }" 2>/dev/null ||
    __tfci_refuse "runs a program whose name cannot be followed"
}

__tfci_watch() {
  case ${FUNCNAME[1]-} in __tfci_* | tfrun | command | uname) return 0 ;; esac
  [[ $2 != __tfci_* && $2 != *\$__tfci_[lt]* && $2 != *--eval* && $2 != return ]] || return 0
  # The matching in __tfci_intercept would overwrite the groups that the script has just matched.
  [[ $__tfci_command != *=~* ]] || __tfci_rematch=(${BASH_REMATCH[@]+"${BASH_REMATCH[@]}"})
  __tfci_command=$2
  # Inside $(...), bash loses count of the lines.
  ((BASH_SUBSHELL)) || __tfci_line=$1
  __tfci_intercept "$2"
}

if [[ $OSTYPE == msys && -f ci/official/utilities/windows.sh ]]; then
  source ci/official/utilities/windows.sh
fi
__tfci_report_exports exports
trap '__tfci_report_here exit' EXIT
set -aefT -o pipefail
trap '__tfci_watch "$LINENO" "$BASH_COMMAND"' DEBUG
