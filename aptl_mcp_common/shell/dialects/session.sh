# The functions that frame each command of a session, for every POSIX dialect.
# BUILTIN stands for the dialect's way past aliases and functions. The dialect's own script
# comes first, and defines __aptl_heal, __aptl_tame, __aptl_read, __aptl_arm and __aptl_prompt.
# Whole-line comments and indents are removed before this is typed into the shell.

# The terminal is opened by name, since a command may have redirected any descriptor.
__aptl_say() { BUILTIN printf '\036%s%s\037\n' "$__aptl_token" "$1" >|/dev/tty; }

__aptl_load() {
  __aptl_token=$1 __aptl_flags=$2 __aptl_running=1
  __aptl_text="{ \\__aptl_begin && \\:; } >/dev/null 2>&1$__aptl_newline$3"
  __aptl_arm
}

# B: the command's output follows; B& if an earlier job may print too. It gives back the last $?.
__aptl_begin() {
  __aptl_text=
  __aptl_prompt
  case $__aptl_flags:${TERM-} in *t*:dumb) TERM=linux __aptl_flags=$__aptl_flags+ ;; esac
  if BUILTIN jobs %%; then __aptl_say 'B&'; else __aptl_say B; fi
  case $__aptl_allexport in 1) BUILTIN set -a ;; esac
  case ${__aptl_errexit-} in 1) __aptl_errexit= __aptl_status=0; BUILTIN set -e ;; esac
  BUILTIN return "$__aptl_status"
}

# E: the command has ended. Then input is dropped until the line that opens the next frame, so
# that what was typed for a program, such as a password, never runs as a command.
__aptl_end() {
  case ${__aptl_running-} in 1)
    __aptl_heal
    case $- in *a*) BUILTIN set +a; __aptl_allexport=1 ;; *) __aptl_allexport= ;; esac
    __aptl_running= __aptl_status=$1
    __aptl_tame
    BUILTIN trap '{ __aptl_abandon; } 2>/dev/null' URG
    case $__aptl_flags:${TERM-} in *+:linux) TERM=dumb ;; esac
    case $__aptl_flags in *s*) BUILTIN command -p stty sane -echo -ixon </dev/tty || BUILTIN : ;; esac
    __aptl_say "E$1 ${!:-0} ${PWD-}"
    __aptl_misses=
    while BUILTIN :; do
      __aptl_line=
      __aptl_read </dev/tty || __aptl_misses=x$__aptl_misses
      case $__aptl_line:$__aptl_misses in *"$__aptl_token"*|*:xxxxxxxxxxxxxxxx) break ;; esac
    done
  esac
}

# A: a shell goes on with its list when a program survives Ctrl-C and then exits. SIGURG stops that.
__aptl_abandon() {
  case ${__aptl_running-} in 1)
    case $- in *e*) BUILTIN set +e; __aptl_errexit=1 ;; esac
    __aptl_say A
    BUILTIN trap - INT
    BUILTIN kill -INT "$$"
  esac
}

# X: the shell itself is ending.
__aptl_exit() {
  case ${__aptl_running-} in 1) __aptl_say "X$1 0 ${PWD-}" ;; esac
}

# S: the shell's process id, and whether a wrapper has put it on a terminal of its own.
# Commands read from the terminal under its real name, which tmux and its like insist on.
__aptl_setup() {
  __aptl_token=$1 __aptl_flags=s __aptl_running=1
  __aptl_tty=${SSH_TTY-}
  if BUILTIN test /dev/stdin -ef "$__aptl_tty"; then __aptl_say "S$$"; else
    __aptl_say "S$$ wrapped"
    __aptl_tty=$(BUILTIN command -p tty)
  fi
  BUILTIN test -w "$__aptl_tty" || __aptl_tty=/dev/tty
  __aptl_end 0
}

__aptl_newline='
'
trap '{ __aptl_exit "$?"; } >/dev/null 2>&1' EXIT
