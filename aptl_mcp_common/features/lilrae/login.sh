# The start of the one start-up file that bash reads behind the broker. The session's functions follow it.
exec 3<&-
set +o posix; shopt -u inherit_errexit; unset ENV

# This is what a login shell reads.
[ -r /etc/profile ] && . /etc/profile
if [ -r ~/.bash_profile ]; then . ~/.bash_profile
elif [ -r ~/.bash_login ]; then . ~/.bash_login
elif [ -r ~/.profile ]; then . ~/.profile
fi

# Exits with 0 if the shell has no child, and no other process is in its session. Otherwise it prints a
# marker, and stays so that they can all be found and ended. A new sh has none of the agent's settings.
__aptl_leave() {
  \builtin exec /bin/sh -c '
    stay() { printf "\036%s\037\n" "$0"; read -r line; exit 1; }
    [ -r /proc/$$/stat ] || stay
    for file in /proc/[0-9]*/stat; do
      { read -r line <"$file"; } 2>/dev/null || continue
      case $line in "$$ "*) continue ;; *") "*) ;; *) stay ;; esac
      set -- ${line##*") "}
      case $1:$2:$4 in Z:*) ;; *:$$:* | *:$$) stay ;; esac
    done' "$1"
}
