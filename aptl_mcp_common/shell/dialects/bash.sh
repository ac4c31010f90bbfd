# bash. See session.sh.
set +o emacs +o vi +o history +H; unset HISTFILE

# In POSIX mode no function can stand in for unset.
__aptl_heal() {
  \builtin printf -v __aptl_line sound
  case ${__aptl_line-} in sound) ;; *) POSIXLY_CORRECT=1; \unset -f builtin enable; \unset POSIXLY_CORRECT ;; esac
  \builtin enable eval kill printf read return set trap unset : || \enable builtin
}

__aptl_tame() {
  \builtin set +o emacs +o vi +o history +H +b
  \builtin unset PROMPT_COMMAND PS0 PS1 PS2 TMOUT MAILCHECK || \builtin :
}

# With a count it reads byte by byte, so it cannot swallow the frame on a terminal left raw.
__aptl_read() { \builtin read -r -n 999 __aptl_line; }

# A command that runs as PROMPT_COMMAND gets no "[1] 4711", "Done" or "logout" in its output.
# Where that variable is read-only, this fails and the frame runs the command itself.
__aptl_arm() { \builtin printf -v PROMPT_COMMAND %s "$__aptl_run"; }

# Through builtin, eval keeps set -e alive inside the command, though && shields its own status.
__aptl_last='{ \__aptl_end "$?"; } >/dev/null 2>&1'
__aptl_run='\builtin eval "$__aptl_text" <>"$__aptl_tty" && '"$__aptl_last || $__aptl_last"

# Either of these notices that the shell has abandoned the frame, should a command replace the other.
__aptl_prompt() {
  \builtin printf -v PROMPT_COMMAND %s "$__aptl_last" || \builtin :
  \builtin printf -v PS1 '\\036%sP\\037\\n' "$__aptl_token" || \builtin :
}
