# Runs before any of a checkout's shell code, and must work in macOS's bash 3.2.
# Given: $__tfci_fd, where reports go; $__tfci_loader; $__tfci_uname, set to imitate another system.

# One report: its number of fields, then the fields, each ended by NUL.
__tfci_report() { printf '%s\0' "$#" "$@" >&"$__tfci_fd"; }

# The reports turn off `set -x`, which would print every value, also where bash has no BASH_XTRACEFD.

# Sets __tfci_pairs to NAME=VALUE for each of these variables.
__tfci_pair_up() {
  local __tfci_name
  __tfci_pairs=()
  for __tfci_name; do __tfci_pairs[${#__tfci_pairs[@]}]="$__tfci_name=${!__tfci_name-}"; done
}

__tfci_report_settings() {
  { set +x; } 2>/dev/null
  __tfci_pair_up "${!TFCI_@}"
  __tfci_report "$@" ${__tfci_pairs[@]+"${__tfci_pairs[@]}"}
}

__tfci_report_exports() {
  { set +x; } 2>/dev/null
  local IFS=$'\n'
  __tfci_pair_up $(compgen -e)
  __tfci_report "$@" "${__tfci_pairs[@]}"
}

# Prints the arrays and functions that env files have defined, which no environment can carry.
__tfci_print_state() {
  { set +x; } 2>/dev/null
  local IFS=$'\n' __tfci_name
  for __tfci_name in $(compgen -A arrayvar -A function); do
    case $__tfci_name in
      __tfci* | BASH* | DIRSTACK | FUNCNAME | GROUPS | PIPESTATUS | powershell | netsh | uname) ;;
      *) declare -f "$__tfci_name" || declare -p "$__tfci_name" ;;
    esac
  done
}

# Prints the commands that would set the present umask and limits.
__tfci_print_limits() {
  local __tfci_flag
  umask -p
  for __tfci_flag in c f n s u v; do printf 'ulimit -S -%s ' $__tfci_flag; ulimit -S -$__tfci_flag; done
}

# Makes a report of what a function prints, without the subshell that $(...) would cost.
__tfci_report_output() { { printf '2\0%s\0' "$1"; "$2"; printf '\0'; } >&"$__tfci_fd"; }

# Reads a file into $__tfci_text, without a byte-order mark and with LF line ends.
__tfci_read() {
  local LC_ALL=C alias_of_file="__tfci_file_${#BASH_SOURCE[@]}" text=
  if [[ ! -r $1 || -d $1 ]]; then
    echo "$1: no such file, or it cannot be read" >&2
    return 1
  fi
  if IFS= read -r -d '' -n 262144 text <"$1"; then
    echo "$1 is over 256 KiB, or is not UTF-8 text (UTF-16?). Save it as UTF-8." >&2
    return 1
  fi
  text=${text#$'\xef\xbb\xbf'}
  text=${text//$'\r\n'/$'\n'}
  text=${text//$'\r'/$'\n'}
  printf -v "$alias_of_file" %s "$1"
  __tfci_text=${text//BASH_SOURCE/$alias_of_file}
  export -n __tfci_text
}

__tfci_enter() { __tfci_read "$1" && __tfci_report_settings enter "$1"; }
__tfci_leave() { __tfci_report_settings leave ""; return "$1"; }

# Upstream's Windows envs change the machine's network settings with these, unasked.
powershell() { :; }
netsh() { :; }

if [[ $__tfci_uname ]]; then
  uname() {
    case ${1:--s} in
      -s) echo "$__tfci_uname" ;;
      -a) echo "$__tfci_uname $(command uname -nrm)" ;;
      *) command uname "$@" ;;
    esac
  }
fi

shopt -s expand_aliases
alias source='builtin source "$__tfci_loader"' .='builtin source "$__tfci_loader"'
