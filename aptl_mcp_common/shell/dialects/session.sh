# The functions that run each command of a session and print markers around it, in every POSIX dialect.
# Before this file is sent to the shell, whole-line comments and indents are removed, and BUILTIN is
# replaced with the dialect's prefix for bypassing aliases and functions.
#
# The dialect's own script is sent first, and defines these functions:
#   __aptl_restore_builtins  Restores the builtins used here, if a command shadowed or disabled them.
#   __aptl_reset_prompt      Turns off the prompt, its hooks, line editing, job notices and the idle timeout.
#   __aptl_read              Reads one line into __aptl_line.
#   __aptl_schedule          Does whatever the dialect needs between loading a command and running it.
#   __aptl_watch_prompt      Makes the prompt print marker P, which says that the shell abandoned the frame.

# Exports each NAME=VALUE. With eval, a variable that a start-up file made read-only fails alone.
__aptl_export() { for __aptl_line; do BUILTIN eval "export $__aptl_line" || BUILTIN :; done; }

# Prints a marker. It opens the terminal by name, because a command may have redirected any descriptor.
__aptl_mark() { BUILTIN printf '\036%s%s\037\n' "$__aptl_token" "$1" >|/dev/tty; }

# Prints marker E or X, with the folder. A name that could end the marker early, or overflow it, is left out.
# A ? says that PWD is not the shell's folder: a command has set it, or has moved or deleted the folder.
__aptl_mark_with_folder() {
  __aptl_line=${PWD-}
  case $__aptl_line:$((${#__aptl_line} > 4000)) in
    *[[:cntrl:]][[:cntrl:]]*|*:1) __aptl_mark "$1? " ;;
    *) if BUILTIN test "$__aptl_line" -ef .; then __aptl_mark "$1 $PWD"; else __aptl_mark "$1? $__aptl_line"; fi ;;
  esac
}

# Stores the token, flags and text of the next command.
__aptl_load() {
  __aptl_token=$1 __aptl_flags=$2 __aptl_running=1
  __aptl_text="{ \\__aptl_begin && \\:; } >/dev/null 2>&1$__aptl_newline$3"
  __aptl_schedule
}

# Prints marker B, which says that the command's output follows, or B& if an earlier job may print too.
# It returns the previous command's status, so that $? carries over.
__aptl_begin() {
  __aptl_text=
  __aptl_watch_prompt
  case $__aptl_flags:${TERM-} in *t*:dumb) __aptl_export TERM=linux; __aptl_flags=$__aptl_flags+ ;; esac
  if BUILTIN jobs %%; then __aptl_mark 'B&'; else __aptl_mark B; fi
  case $__aptl_allexport in 1) BUILTIN set -a ;; esac
  case ${__aptl_errexit-} in 1) __aptl_errexit= __aptl_status=0; BUILTIN set -e ;; esac
  BUILTIN return "$__aptl_status"
}

# Prints marker E, which says that the command has ended. It then discards input up to the line that
# opens the next frame, so that unread input for a program, such as a password, never runs as a command.
__aptl_end() {
  case ${__aptl_running-} in 1)
    __aptl_restore_builtins
    case $- in *a*) BUILTIN set +a; __aptl_allexport=1 ;; *) __aptl_allexport= ;; esac
    __aptl_running= __aptl_status=$1
    __aptl_reset_prompt
    BUILTIN trap '{ __aptl_abandon; } 2>/dev/null' URG
    case $__aptl_flags:${TERM-} in *+:linux) __aptl_export TERM=dumb ;; esac
    case $__aptl_flags in *s*) BUILTIN command -p stty sane -echo -ixon </dev/tty || BUILTIN : ;; esac
    __aptl_mark_with_folder "E$1 ${!:-0}"
    __aptl_failed_reads=
    while BUILTIN :; do
      __aptl_line=
      __aptl_read </dev/tty || __aptl_failed_reads=x$__aptl_failed_reads
      case $__aptl_line:$__aptl_failed_reads in *"$__aptl_token"*|*:xxxxxxxxxxxxxxxx) break ;; esac
    done
  esac
}

# Handles SIGURG: prints marker A and abandons the command. Without this, the shell would run the rest
# of a command list after a program that catches Ctrl-C and then exits.
__aptl_abandon() {
  case ${__aptl_running-} in 1)
    case $- in *e*) BUILTIN set +e; __aptl_errexit=1 ;; esac
    __aptl_mark A
    BUILTIN trap - INT
    BUILTIN kill -INT "$$"
  esac
}

# Prints marker X, which says that the shell itself is exiting.
__aptl_exit() {
  case ${__aptl_running-} in 1) __aptl_mark_with_folder "X$1 0" ;; esac
}

# Prints marker S, with the shell's process id and birth, and whether a wrapper has put it on a second terminal.
# It also finds the terminal's device name for commands' stdin, as programs like tmux refuse /dev/tty.
__aptl_setup() {
  __aptl_token=$1 __aptl_flags=s __aptl_running=1
  __aptl_tty=${SSH_TTY-}
  if BUILTIN test /dev/stdin -ef "$__aptl_tty"; then __aptl_mark "S$$ $2"; else
    __aptl_mark "S$$ wrapped $2"
    __aptl_tty=$(BUILTIN command -p tty)
  fi
  BUILTIN test -w "$__aptl_tty" || __aptl_tty=/dev/tty
  __aptl_end 0
}

__aptl_newline='
'
trap '{ __aptl_exit "$?"; } >/dev/null 2>&1' EXIT
