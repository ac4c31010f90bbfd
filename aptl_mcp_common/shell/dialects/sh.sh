# The session functions that are specific to dash and BusyBox ash. session.sh says what each one is for.
PS1= PS2=

__aptl_restore_builtins() { \unset -f command; }

__aptl_reset_prompt() { \command unset PS1 MAIL MAILPATH TMOUT || \:; PS1= PS2=; }

__aptl_read() { \command read -r __aptl_line; }

__aptl_schedule() { \:; }

# The token is expanded only when the prompt is shown, so a command that prints PS1 prints no marker.
__aptl_rs=$(\command printf '\036') __aptl_us=$(\command printf '\037')
__aptl_watch_prompt() { PS1=$__aptl_rs'${__aptl_token}P'$__aptl_us$__aptl_newline; }
