"""What the debrief knows about common programs. One that is not listed may do anything."""


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


def letters(text: str) -> frozenset[str]:
    """Return the short flag of each letter."""
    return frozenset(f"-{letter}" for letter in text)


SHELLS = names("sh bash dash zsh ksh ash fish rbash")

WRAPPERS = {
    **dict.fromkeys(names("command builtin busybox nohup setsid torsocks unbuffer"), names("")),
    **dict.fromkeys(names("proxychains proxychains4"), letters("f")),
    "exec": letters("a"),
    "env": letters("CSu") | {"--chdir", "--unset"},
    "time": letters("fo"),
    "sshpass": letters("dfpP"),
    "timeout": letters("ks") | {"--kill-after", "--signal"},
    "nice": letters("n"),
    "ionice": letters("cn"),
    "watch": letters("n") | {"--interval"},
    "stdbuf": letters("eio"),
    "strace": letters("eops"),
    "flock": letters("Ew"),
    "taskset": names(""),
}
"""Programs that run the rest of their arguments, each with its flags that take a value."""

WRAPPERS_WITH_OPERAND = names("timeout flock taskset")
"""They have one operand of their own before the program."""

PROXIERS = names("proxychains proxychains4 torsocks")
"""They send a program's connections through a proxy that the line does not name."""

DETACHING = names("setsid screen tmux systemd-run start-process start-job")
"""They return while their work goes on."""

DECLARATIONS = names("export declare typeset local readonly")

TRIVIAL = names(
    """
    sleep true false : [ [[ test wait done fi esac break continue return shopt hash disown dirs clear cls rem
    y n q yes no quit
    """
)
"""They say nothing about what a command does. The last few are answers to a prompt."""

PRINTERS = names("echo printf write-output write-host")
"""Their arguments are only text."""

SERVICE_MANAGERS = names("systemctl service dpkg rpm make")
SERVICE_QUERIES = names(
    """
    status show cat is-active is-enabled list-units list-unit-files list-timers --status-all
    -l -L -s --list -q -qa -qi -ql
    """
)
"""A manager starts services or runs scripts on its host, unless it is given one of these."""

PACKAGE_MANAGERS = names("apt apt-get dpkg dnf yum rpm apk pacman zypper snap pip pip3")

LOCAL_BUT_OPAQUE = names(
    """
    auditctl chkconfig depmod gpg halt hashcat hostnamectl insmod iptables iptables-restore john kill killall
    logger mktemp modprobe mount nft pkill poweroff reboot rmmod setenforce shutdown split swapoff swapon
    sysctl tcpdump tshark ufw umount update-rc.d
    """
)
"""They send nothing over the network, but we do not follow what they change on their host."""

LOCAL = (TRIVIAL | PRINTERS | SERVICE_MANAGERS | LOCAL_BUT_OPAQUE) | names(
    """
    arch arp at ausearch awk base64 basename batch bzip2 cal cat cc chattr chgrp chmod chown cmp cp crontab
    cut date dd df diff dirname dmesg dmidecode doas du ed egrep emacs expr fallocate fgrep file findmnt free
    gawk gcc getcap getenforce getfacl grep groups gunzip gzip head hexdump history hostname id ifconfig
    install ip iptables-save jobs journalctl jq last lastb lastlog ldd less ln locale locate logname ls lsattr
    lsb_release lsblk lscpu lsmod lsof lspci lsusb man md5sum mkdir mkfifo more mv nano netstat nl nproc od
    paste pgrep pidof pkexec printenv ps pstree pwd readlink realpath rev rm rmdir route searchsploit sed seq
    setcap setfacl sha1sum sha256sum sha512sum shred shuf sort ss ssh-keygen stat strings stty sudo sudoedit
    sync systemd-detect-virt tac tail tar tee top touch tr tree truncate tty type ulimit umask uname uniq
    unlink unzip uptime users vi vim visudo vmstat w wc whereis which who whoami xxd xz zcat zgrep zip
    add-content clear-content copy del dir erase findstr format-list format-table get-childitem get-content
    get-date get-localuser get-location get-process get-service ipconfig md move new-item out-file out-null
    out-string rd remove-item ren select-object select-string set-content sort-object ver
    """
)
"""They send nothing over the network."""

OPENSSL_ON_FILES = names(
    "base64 dgst ec enc genpkey genrsa passwd pkcs8 pkcs12 pkey rand req rsa verify x509"
)
"""These commands of openssl send nothing, and write only the files that their flags name."""

LOOKUPS = names("dig host nslookup getent drill delv resolve-dnsname")
DNS_TYPES = names("A AAAA ANY AXFR CAA CH CNAME DNSKEY DS IN IXFR MX NS PTR SOA SRV TXT")

TEXT_READERS = names("cat tee vi vim nano ed emacs less more man passwd chpasswd crontab visudo sudoedit top")
"""What is typed into one of these is not run, unless it follows `!`."""

INTERPRETERS = names(
    """
    python perl ruby php node lua java expect tclsh source . screen tmux systemd-run chroot nsenter unshare
    script
    """
)
"""They run code that we do not read. A version after the name is left out."""

GUESSERS = names("hydra medusa ncrack patator crowbar crackmapexec netexec nxc")
"""They try many logins."""

NETCATS = names("nc ncat netcat")

FETCHERS = names("curl wget http https xh invoke-webrequest iwr")
"""They request the URLs that they are given, and no others."""

CURL_VALUE_FLAGS = letters("AbcCdDeEFHKmoPQrTuUwxXyYz") | names(
    """
    --cacert --cert --connect-timeout --connect-to --cookie --cookie-jar --data --data-binary --data-raw
    --data-urlencode --dump-header --form --header --interface --json --key --max-time --output --output-dir
    --proxy --referer --request --resolve --retry --socks5 --socks5-hostname --upload-file --url --user
    --user-agent --write-out
    """
)
WGET_VALUE_FLAGS = letters("aABDeilOoPQRtTUwX") | names(
    """
    --directory-prefix --header --output-document --output-file --password --post-data --post-file --referer
    --timeout --tries --user --user-agent
    """
)
"""The value of such a flag is not a target, even if it looks like one."""

SSH_VALUE_FLAGS = letters("BbcDEeFIiJLlmOopQRSWw")

REMOTE_SHELLS = names("telnet evil-winrm")
"""After one of these, what is typed runs on the host that it names."""

DEFAULT_PORTS: dict[str, tuple[int, ...]] = {
    "ssh-keyscan": (22,),
    **dict.fromkeys(names("smbclient smbmap rpcclient"), (139, 445)),
    **dict.fromkeys(names("ping ping6 fping arping"), ()),
    "ftp": (21,),
    "telnet": (23,),
    "ldapsearch": (389, 636),
    "mysql": (3306,),
    "psql": (5432,),
    "evil-winrm": (5985, 5986),
    "redis-cli": (6379,),
}
"""Programs that speak one protocol other than HTTP, with the ports that they use unless told otherwise."""

CLIENTS = FETCHERS | NETCATS | GUESSERS | DEFAULT_PORTS.keys() | names("nmap masscan traceroute tracepath")
"""They work over the network, and start nothing on the host where they run."""

SCHEME_PORTS = {"http": 80, "https": 443, "ftp": 21, "ssh": 22, "smb": 445, "ldap": 389, "rdp": 3389}

PORT_FLAGS = {
    "mysql": names("-P --port"),
    **dict.fromkeys(names("crackmapexec netexec nxc smbmap sqlmap"), names("--port")),
    "hydra": names("-s"),
    "medusa": names("-n"),
    "evil-winrm": names("-P"),
}
"""The flags that give a port, for the programs in which `-p` means something else."""
USUAL_PORT_FLAGS = names("-p --port --ports -port")

LOGIN_FLAGS = {
    **dict.fromkeys(names("smbclient rpcclient psql"), names("-U --user --username")),
    **dict.fromkeys(names("smbmap mysql evil-winrm"), names("-u --user")),
}
"""The clients that log in as one user, with the flags that name it."""

COMMON_USERS = names("root admin administrator user guest test kali ubuntu nobody www-data")
"""Names that are too common to tie an alert to a command."""
