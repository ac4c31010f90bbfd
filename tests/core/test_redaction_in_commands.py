"""The record hides credentials, and keeps the rest of a command as evidence."""

import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aptl_mcp_common.redaction.arguments import redact_argument
from aptl_mcp_common.redaction.commands import redact_text
from aptl_mcp_common.redaction.secrets import Secrets


def recorded(value):
    with Secrets("kali", "hunter2").activate():
        return redact_argument(value)


@pytest.mark.parametrize(
    "command",
    [
        *("cd /home/kali", "ssh kali@host", "su - kali", "id kali", "chown kali:kali f", "mkdir -p kali"),
        *("scp f host:kali/", "cat kali.txt alkali", "grep kali /etc/passwd", "hydra -l kali -P list.txt h"),
        *(
            "grep -c password: /etc/hostname",
            "grep -i token: notes.txt",
            "rg 'secret:' src",
            "cat token: ./f",
        ),
        *(
            "grep password = f",
            "grep -e --token f",
            "docker run -v /etc/passwd:/p i",
            "psql --password -h db",
        ),
        *("nmap -p 22 h", "mysql -u root -p shop", "curl -u admin http://h:80/", "sshpass -f f ssh -p 22 h"),
        *("curl h; sort -u a:b", 'sshpass -p "$PW" ssh h', "echo id | sudo su", "net user bob /delete"),
        *(r"""sh -c "X='token=' reboot ''" """, r"""sh -c "token='$(reboot)'" """),
        *(r'sh -c "X=\"$Y token=\" reboot \"\""', r"""sh -c \"'token="; reboot; : "'\" """),
        *("X='token=' reboot ''", 'token="$(reboot)"', "echo 'sshpass -p ';reboot;echo ''", "echo $PWD pass"),
    ],
)
def test_a_command_without_a_credential_is_recorded_as_typed(command):
    assert recorded(command) == command


@pytest.mark.parametrize(
    "marked",
    [
        *("curl -u admin:«guess2» h", "curl -sku 'admin:«a b&c»' h", "curl 'h?a&b' --user=admin:«x»"),
        *("curl -uadmin:«x» h", "curl h \\\n -u a:«x»", "wget --http-password «x» h", "http -a me:«x» h"),
        *("sshpass -p «guess2» ssh -p 22 kali@h", "sshpass -p'«P@$$ w;rd»' ssh h", "SSHPASS=«x» sshpass -e"),
        *(
            "sh -c 'sshpass -p «x» ssh h'",
            "sshpass -p «x» ssh h mysql -p«y»",
            "/usr/bin/mysql -uroot -p«x» db",
        ),
        *("bash -c \"sshpass -p'«two words»' ssh h\"", "sh -c 'sshpass -p \"«two words»\" ssh h'"),
        *(r'ssh h "mysql -p\"«two words»\" $DB"', r"""ssh $H "cd $D; DB_PASS='«a\$ b;c»' run" -v"""),
        *("hydra -l kali -p «x» h; nmap -p 22 h", "smbclient -U 'me%«x»' //h/s", "redis-cli -a «x» ping"),
        *("ldapsearch -x -w «x»", "xfreerdp /u:me /p:«x»", "docker login -u me -p «x»", "unzip -P «x» f"),
        *("impacket-psexec lab/me:«x»@h", "net user bob «x» /add", "openssl enc -pass pass:«x»"),
        *("echo «x» | sudo -S id", "echo 'kali:«x»' | sudo chpasswd", "sudo -S id <<< «kali»"),
        *("printf '«kali»\\n' | su kali", "login -u kali -p «kali»", "ftp://kali:«kali»@h/kali"),
        *("PASSWORD=«kali» ls /home/kali", "echo /«hunter2»/", "user: kali\npassword: «x»"),
        *("DB_PASS='«two words»' run", "curl -H 'X-Api-Key: «x»' h", "create user a identified by '«x»'"),
    ],
)
def test_only_the_credential_is_hidden(marked):
    expected = re.sub("«.*?»", "[hidden]", marked)

    assert recorded(re.sub("[«»]", "", marked)) == expected


def test_an_ordinary_password_is_hidden_when_it_is_all_that_is_typed():
    arguments = {"text": "kali\n", "session_id": "kali", "path": "kali"}

    assert recorded(arguments) == arguments | {"text": "[hidden]\n"}


@pytest.mark.parametrize(
    "marked",
    [
        "/home/kali/x: kali@host, kali-linux, kali.local, kali_run, alkali and C:\\Users\\kali",
        "Bad password «kali». Sent «kali», me:«kali»@h, a=«kali»&b, -p«kali», \\n«kali» and %20«kali»",
    ],
)
def test_outside_text_keeps_the_paths_and_names_that_hold_an_ordinary_password(marked):
    assert Secrets("kali").redact(re.sub("[«»]", "", marked)) == re.sub("«.*?»", "[hidden]", marked)


@pytest.mark.parametrize(
    "marked",
    [
        *("curl -u admin:'«a b»' h", 'curl -u "admin":"«x»" h', 'curl -u "admin:«Pa$$w0rd$»" h'),
        *(r"curl -u admin:«a\$b\!» h", "CURL.EXE -u a:«x» h", "curl\t-u\ta:«x»", "smbclient -U me%'«a b»'"),
        *("/search?key=«x»&q=1&jwt=«y»&auth=«z»", """curl -d '{"user":"me","pass":"«x»"}' h"""),
        *("curl -H 'X-Auth: «x»' h", "curl -H 'Cookie: «a=1; b=2»' h", "Authorization:  Splunk «x»"),
        *("REDISCLI_AUTH=«x» redis-cli", "user[password]=«x»&password2=«y»", "Server=h;Pwd=«x»;"),
        *("git clone https://me@lab.example:«a$b»@h/r", "wget --password  «x» h", "New-User -Password «x»"),
        *("sshpass -P word \\\n -p «x» ssh -p 22 h", "ssh mysql mysql -p«x»", "nmap h; hydra -p «x» h"),
        *(r"net use \\h\c$ /user:lab\me «x»", r"net use z: \\h\c$ «x» /user:me", "NET USER bob «x» /add"),
        *("wmic /user:me /password:«x»", "schtasks /create /ru me /rp «x»", r"PsExec.exe \\h -u me -p «x»"),
        *("GetUserSPNs.py lab/me:«x» -request", "impacket-psexec lab/me:'«a@b»'@h", "nxc smb h -H «x»"),
        *("impacket-secretsdump -hashes «:x» me@h", "snmpwalk -u me -A «x» -X «y» h", "sqlplus me/«x»"),
        *("echo «x» | docker login --password-stdin", "echo «x» | sudo -k -S id", "echo «x» | su -c id"),
        *("nmap -sV mysql -p3306", "docker run --name mongo -p 80:80 mongo", "ssh me@mysql -p2222"),
        *("psql --no-password shop", "wget --ask-password http://h/", r"net use \\h\c$ /delete"),
        *("hydra h http-post-form '/in:user=^USER^&password=^PASS^:F=no'", "sshpass -p «x»$IFS$9reboot"),
        *("echo id | su", "sort --key=2 f", "curl -H 'Cookie: «a=1»'; reboot", "token=«x»$(reboot)"),
        *("sed -n /password:/p f", "git clone https://me:$PW@h/r"),
    ],
)
def test_other_spellings_lose_the_credential_and_keep_the_rest(marked):
    assert recorded(re.sub("[«»]", "", marked)) == re.sub("«.*?»", "[hidden]", marked)


# Each line is a text, with «» around what is hidden and ⏎ for a line break. The marks are model-labelled.
MARKED = Path(__file__).with_name("marked_commands.txt").read_text(encoding="utf-8").splitlines()


def test_the_words_of_a_command_decide_what_is_hidden():
    texts = [line.replace("⏎", "\n") for line in MARKED]
    expected = [re.sub("«.*?»", "[hidden]", text) for text in texts]

    assert [redact_text(re.sub("[«»]", "", text)) for text in texts] == expected
    assert list(map(redact_text, expected)) == expected


def test_a_services_key_is_hidden_as_an_argument_too():
    variables = {"MISP_KEY": "abc", "sort_key": "name"}

    assert recorded({"env": variables}) == {"env": variables | {"MISP_KEY": "[hidden]"}}


PLACES = [
    "MISP_KEY={} run",
    "curl -u me:{} h",
    "run --password {} h",
    "mysql -p{} db",
    "echo {} | sudo -S id",
]
QUOTINGS = [
    shlex.quote,
    lambda text: "".join(char if char.isalnum() else f"\\{char}" for char in text),
    lambda text: '"' + re.sub(r'([$`"\\])', r"\\\1", text) + '"',
    lambda text: "$'" + re.sub(r"(['\\])", r"\\\1", text) + "'",
]


@given(
    st.text("a '\"$`\\;&|<>()#@/:=,{}!*é", max_size=8),
    st.sampled_from(PLACES),
    st.sampled_from(QUOTINGS),
    st.booleans(),
)
def test_a_password_is_hidden_whatever_it_holds_and_however_it_is_quoted(middle, place, quote, is_remote):
    command = place.format(quote(f"CAN{middle}ARY")) + "; reboot"

    shown = redact_text(f"ssh h {shlex.quote(command)}" if is_remote else command)

    assert re.findall("CAN|ARY|reboot", shown) == ["reboot"]


PIECES = [
    *"'\"` ;\n|&()#\\",
    "$(",
    "$'",
    "token=",
    "--token ",
    "sshpass -p ",
    "x",
    "; mark ",
    "$(mark)",
    "sh -c ",
    "<<x",
]


@settings(max_examples=200)
@given(st.lists(st.sampled_from(PIECES), max_size=10).map("".join))
def test_a_command_that_bash_runs_is_not_hidden(text):
    script = 'mark() { echo RAN >&3; }; export -f mark; exec 3>&1 >&2; PATH=; sh() { $BASH "$@"; }\n'
    run = subprocess.run(
        [shutil.which("bash"), "-c", script + text],
        capture_output=True,
        stdin=subprocess.DEVNULL,
        check=False,
    )

    assert redact_text(text).count("mark") >= run.stdout.count(b"RAN")
