# The session functions that are specific to bash. session.sh says what each one is for.
set +o emacs +o vi +o history +H; unset HISTFILE || :

# The printf tests whether builtin still works. If not, POSIX mode is used, where no function can shadow unset.
__aptl_restore_builtins() {
  \builtin printf -v __aptl_line sound
  case ${__aptl_line-} in sound) ;; *) POSIXLY_CORRECT=1; \unset -f builtin enable; \unset POSIXLY_CORRECT ;; esac
  \builtin enable eval kill printf read return set trap unset : || \enable builtin
}

__aptl_reset_prompt() {
  \builtin set +o emacs +o vi +o history +H +b
  \builtin unset PROMPT_COMMAND PS0 PS1 PS2 TMOUT MAILCHECK || \builtin :
}

# With -n, read takes one byte at a time, so it cannot consume the next frame if the terminal was left raw.
__aptl_read() { \builtin read -r -n 999 __aptl_line; }

# A command that runs as PROMPT_COMMAND gets no "[1] 4711", "Done" or "logout" in its output.
# If that variable is read-only, this function fails, and the frame runs the command directly.
__aptl_schedule() { \builtin printf -v PROMPT_COMMAND %s "$__aptl_run"; }

# The && stops set -e from acting on the status of eval. Called through builtin, eval still applies
# set -e inside the command.
__aptl_report_end='{ \__aptl_end "$?"; } >/dev/null 2>&1'
__aptl_run='\builtin eval "$__aptl_text" <>"$__aptl_tty" && '"$__aptl_report_end || $__aptl_report_end"

# Both hooks detect that the shell has abandoned the frame, in case the command replaces one of them.
__aptl_watch_prompt() {
  \builtin printf -v PROMPT_COMMAND %s "$__aptl_report_end" || \builtin :
  \builtin printf -v PS1 '\\036%sP\\037\\n' "$__aptl_token" || \builtin :
}
