# Serves files where there is no SFTP. $1 is the token of the markers.
# A request is a line: a step, a path in base64, and up to two more words. Its answer is data in
# base64, then a marker that holds whatever the step wrote to stderr.
token=$1 draft=
export LC_ALL=C
say() { printf '\036%s%s\037\n' "$token" "$1"; }
# The dot keeps the newlines that a name may end in.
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
    create) [ "$2" = private ] && umask 077; set -C; : >"$path" ;;
    fill) sed -n '/^\./q;p' | base64 -d >>"$path" ;;
    chown) chown "$2:$3" "$path" ;;
    chmod) chmod "$2" "$path" ;;
    rename) mv -f "$draft" "$path" ;;
    esac 4>&1
}

for program in base64 chmod chown dd find head mv readlink rm sed stat; do
    command -v $program >/dev/null || { echo "$program is not installed"; exit; }
done
trap '[ -z "$draft" ] || rm -f "$draft"' EXIT
trap exit HUP INT PIPE TERM
# When its client has gone, script(1) types one Ctrl-D. As an interrupt, that ends any step.
if [ -t 0 ]; then stty -echo -icanon min 1 time 0 intr '^D' || exit; fi
cd 2>/dev/null
exec 3>&1
say ''
while read -r name word first second; do
    [ -n "$word" ] || continue
    decode "$word"
    path=$decoded
    [ "$name" = create ] && draft=$path
    problem=$({ step "$name" "$first" "$second" | base64 >&3; } 2>&1)
    [ "$name" = rename ] && [ -z "$problem" ] && draft=
    say "${problem:+$(printf %s "$problem" | head -c 9000 | base64)}"
    # What is left of the content must not be read as requests.
    [ "$name" = fill ] && [ -n "$problem" ] && exit
done
