# dash and BusyBox ash. See session.sh.
PS1= PS2=

__aptl_heal() { \unset -f command; }

__aptl_tame() { \command unset PS1 MAIL MAILPATH TMOUT || \:; PS1= PS2=; }

__aptl_read() { \command read -r __aptl_line; }

__aptl_arm() { \:; }

# P: the shell is back at its prompt, having abandoned the frame. The value holds no whole marker.
__aptl_rs=$(\command printf '\036') __aptl_us=$(\command printf '\037')
__aptl_prompt() { PS1=$__aptl_rs'${__aptl_token}P'$__aptl_us$__aptl_newline; }
