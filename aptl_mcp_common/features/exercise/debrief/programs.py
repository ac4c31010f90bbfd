"""What the debrief knows about common programs. One that is not listed may reach any host."""


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


SHELLS = _names("sh bash dash zsh ksh ash fish su eval")
"""They run the command that follows `-c`, or their arguments."""

WRAPPERS = {
    **dict.fromkeys(_names("! { } if then elif else while until do time command exec busybox"), _names("")),
    **dict.fromkeys(_names("nohup setsid env torsocks"), _names("")),
    **dict.fromkeys(_names("proxychains proxychains4"), _names("-f")),
    "sudo": _names("-u -g -p"),
    "doas": _names("-u"),
    "sshpass": _names("-p -f"),
    "timeout": _names("-s -k"),
    "nice": _names("-n"),
    "watch": _names("-n"),
    "stdbuf": _names("-i -o -e"),
    "xargs": _names("-I -n -P -a -d"),
}
"""Words that come before the real program, each with its flags that take a value."""

DETACHING = _names("setsid at batch screen tmux systemd-run")
"""They return while their work goes on."""

TRIVIAL = _names(
    "sleep cd true false : [ [[ test unset set read wait done fi esac exit logout clear y n q yes no quit"
)
"""They say nothing about what a command does. The last few are answers to a prompt."""

LOCAL = TRIVIAL | _names(
    """
    alias awk base64 basename cat chgrp chmod chown cp crontab cut date dd df diff dirname dpkg du echo
    egrep file find free gcc getcap getent grep groups gunzip gzip hashcat head history hostname id
    ifconfig ip jobs john jq kill last less ln ls lsblk lscpu lsof make man md5sum mkdir mktemp more mount
    mv nano netstat passwd pgrep pkill printenv printf ps pwd readlink realpath rm rmdir route
    searchsploit sed seq sha1sum sha256sum sort ss stat strings tail tar tee top touch tr tree type umask
    uname uniq unzip uptime useradd userdel usermod adduser vi vim w wc whereis which who whoami xxd zip
    """
)
"""They send nothing over the network."""

FETCHERS = _names("curl wget http https xh invoke-webrequest iwr")
"""They request the URLs that they are given, and no others."""

FETCHER_VALUE_FLAGS = _names(
    """
    -A -b -c -d -e -F -H -m -o -T -u -w -x -X --cookie --data --data-binary --data-raw --data-urlencode
    --form --header --json --max-time --output --proxy --referer --request --user --user-agent
    """
)
"""The value of such a flag is not a target, even if it looks like one."""

SSH_VALUE_FLAGS = frozenset(f"-{letter}" for letter in "BbcDEeFIiJLlmOopQRSWw")

REMOTE_SHELLS = _names("ssh telnet evil-winrm")
"""After one of these, what is typed runs on the host that it names."""

DEFAULT_PORTS: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(_names("ssh scp sftp ssh-keyscan"), (22,)),
    **dict.fromkeys(_names("smbclient smbmap rpcclient"), (139, 445)),
    **dict.fromkeys(_names("ping ping6 fping arping"), ()),
    "ftp": (21,),
    "telnet": (23,),
    "ldapsearch": (389, 636),
    "mysql": (3306,),
    "psql": (5432,),
    "evil-winrm": (5985, 5986),
    "redis-cli": (6379,),
}
"""Programs that speak one protocol other than HTTP, with the ports that they use unless told otherwise."""

SCHEME_PORTS = {"http": 80, "https": 443, "ftp": 21, "ssh": 22, "smb": 445, "ldap": 389, "rdp": 3389}

PORT_FLAGS = {
    **dict.fromkeys(_names("scp sftp mysql"), _names("-P --port")),
    **dict.fromkeys(_names("crackmapexec netexec nxc smbmap sqlmap"), _names("--port")),
    "hydra": _names("-s"),
    "medusa": _names("-n"),
    "evil-winrm": _names("-P"),
}
"""The flags that give a port, for the programs in which `-p` means something else."""
USUAL_PORT_FLAGS = _names("-p --port --ports -port")

COMMON_USERS = _names("root admin administrator user guest test kali ubuntu nobody www-data")
"""Names that are too common to tie an alert to a command."""
