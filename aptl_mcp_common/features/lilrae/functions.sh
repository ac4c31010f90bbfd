# The functions that a session has behind the broker, besides the usual ones.

# Loads the next command from a here-document, less the newline that ends one.
__aptl_take() {
  \builtin local REPLY
  \builtin read -r -d ''
  \__aptl_load "$1" "$2" "${REPLY%?}"
}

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
