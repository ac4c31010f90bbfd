# Runs file operations on a target whose transport has no file protocol. $1 is the token to put in markers.
# A request is one line: the name of a step, a path in base64, and up to two arguments. The response is
# the step's stdout in base64, followed by a marker whose message is the step's stderr in base64.
# "draft" is the temporary file that a write fills and then renames.
token=$1 draft=
export LC_ALL=C
mark() { printf '\036%s%s\037\n' "$token" "$1"; }
# The dot protects a name's trailing newlines, which command substitution would remove.
decode() { decoded=$(echo "$1" | base64 -d; echo .); decoded=${decoded%.}; }
fields='%f %s %Y %u %g'

step() {
    case $1 in
    home) pwd -P ;;
    stat) stat -L -c "$fields" "$path" ;;
    lstat) stat -c "$fields" "$path" ;;
    link) readlink "$path" ;;
    list)
        [ -r "$path" ] || { echo ': Permission denied' >&2; return; }
        cd -P "$path" && find . -mindepth 1 -maxdepth 1 -exec stat -c "$fields %n/" {} + 2>&1 >&4 |
            sed '/No such file or directory$/d' >&2
        ;;
    read) { [ "$2" = 0 ] || dd bs=1 skip="$2" count=0 2>/dev/null; head -c "$3"; } <"$path" ;;
    writable) [ -w "$path" ] && echo yes ;;
    mkdir) mkdir "$path" ;;
    remove) rm -f "$path" ;;
    create) [ "$2" = private ] && umask 077; set -C; : >"$path" ;;
    fill) sed -n '/^\./q;p' | base64 -d >>"$path" ;;
    chown) chown "$2:$3" "$path" ;;
    chmod) chmod "$2" "$path" ;;
    rename) mv -f "$draft" "$path" ;;
    esac 4>&1
}

for program in base64 chmod chown dd find head mkdir mv readlink rm sed stat; do
    command -v $program >/dev/null || { echo "$program is not installed"; exit; }
done
trap '[ -z "$draft" ] || rm -f "$draft"' EXIT
trap exit HUP INT PIPE TERM
# script(1) sends one Ctrl-D when its client disconnects. Making that the interrupt key ends any running step.
if [ -t 0 ]; then stty -echo -icanon min 1 time 0 intr '^D' || exit; fi
cd 2>/dev/null
exec 3>&1
mark ''
while read -r name word first second; do
    [ -n "$word" ] || continue
    decode "$word"
    path=$decoded
    [ "$name" = create ] && draft=$path
    problem=$({ step "$name" "$first" "$second" | base64 >&3; } 2>&1)
    [ "$name" = rename ] && [ -z "$problem" ] && draft=
    mark "${problem:+$(printf %s "$problem" | head -c 9000 | base64)}"
    # After a failed write, the rest of the content must not be read as requests.
    [ "$name" = fill ] && [ -n "$problem" ] && exit
done
