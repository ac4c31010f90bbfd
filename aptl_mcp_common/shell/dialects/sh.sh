# The session functions that are specific to dash and BusyBox ash. session.sh says what each one is for.

__aptl_restore_builtins() { \unset -f command; }

# Run through command, a change to a read-only variable fails without aborting the function.
__aptl_reset_prompt() {
  for __aptl_line in PS1 MAIL MAILPATH TMOUT; do \command unset "$__aptl_line" || \:; done
  \command eval 'PS1= PS2=' || \:
}

__aptl_read() { \command read -r __aptl_line; }

__aptl_schedule() { \:; }

# The token is expanded only when the prompt is shown, so a command that prints PS1 prints no marker.
__aptl_rs=$(\command printf '\036') __aptl_us=$(\command printf '\037')
__aptl_prompt=$__aptl_rs'${__aptl_token}P'$__aptl_us
__aptl_watch_prompt() { \command eval 'PS1=$__aptl_prompt$__aptl_newline' || \:; }
