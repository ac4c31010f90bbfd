"""What the debrief reads from one command line."""

import base64

import pytest

from aptl_mcp_common.features.exercise.debrief.commands import Shell, parse_command, pieces_of
from aptl_mcp_common.features.exercise.debrief.hosts import Hosts
from aptl_mcp_common.features.exercise.file import validate_exercise
from aptl_mcp_common.features.exercise.spellings import WILDCARD
from support.debriefing import RED, WEB2, Lab

HOSTS = Hosts(validate_exercise("test", Lab().exercise))


def read(line, program=None):
    return parse_command(line, HOSTS, Shell("web1", "bob", "/srv", program=program))


def shown(text):
    return text.replace(WILDCARD, "*")


@pytest.mark.parametrize(
    ("line", "is_run"),
    [
        ("echo curl web2/a", False),
        ("echo 'curl web2/a' | tee job.sh", False),
        ("echo 'curl web2/a' | sh -n", False),
        ("echo 'curl web2/a' > f | sh", False),
        ("ssh web2 'cat > f' <<EOF\ncurl web2/a\nEOF", False),
        ("command -v curl web2/a", False),
        ("sudo -l curl web2/a", False),
        ("exit; curl web2/a", False),
        ("cd /a || exit; curl web2/a", True),
        ("echo 'curl web2/a' | sudo sh", True),
        ("echo Y3VybCB3ZWIyL2EK | base64 -d | sh", True),
        ("echo 'curl web2/a' | at now", True),
        ("ssh web2 <<EOF\ncurl web2/a\nEOF", True),
        ("su - eve -c 'curl web2/a'", True),
        ("sh -c 'curl $1/a' _ web2", True),
        ("/bin/sh -c curl web2/a", True),
        ("{curl,web2/a}", True),
        ("find . -exec curl web2/a \\;", True),
        ("alias get=curl\nget web2/a", True),
        ("case $x in a) curl web2/a;; esac", True),
        ("if a; then b; elif c; then d; else curl web2/a; fi", True),
        ("echo $(($n + $(curl web2/a)))", True),
        ("watch -n 1 'curl web2/a'", True),
    ],
)
def test_only_what_the_shell_would_run_is_run(line, is_run):
    assert ("/a" in [one.url for one in read(line).endpoints]) is is_run


@pytest.mark.parametrize(
    ("line", "place"),
    [
        ("id", ("web1", "/srv", "bob", False)),
        ("cd a/../b; sudo -u eve id", ("web1", "/srv/b", "eve", True)),
        ("sudo -i id", ("web1", "/root", "root", True)),
        ("su - eve -c id", ("web1", None, "eve", True)),
        ("cd; id", ("web1", None, "bob", False)),
        ("[ -d a ] || cd b; id", ("web1", None, "bob", False)),
        ("while a; do id; cd b; done", ("web1", None, "bob", False)),
        ("cd /tmp & id", ("web1", "/srv", "bob", False)),
        (f"sshpass -p [hidden] ssh -l eve {WEB2} 'cd /tmp; id'", ("web2", "/tmp", "eve", False)),
        ("ssh a@web2 -t ssh root@localhost id", ("web2", "/root", "root", False)),
        ("ssh $H id", ("?", None, None, False)),
        (f"ssh {RED} id", (None, None, None, False)),
    ],
)
def test_where_and_as_whom_a_program_runs(line, place):
    assert [one[2:] for one in read(line).invocations if one.program == "id"] == [place]


@pytest.mark.parametrize(
    ("line", "elevations"),
    [
        ("sudo -n true", [("sudo", "bob", "root", "true")]),
        ("echo [hidden] | sudo -Su eve A=1 /bin/sh -c 'a; b'", [("sudo", "bob", "eve", "sh -c a; b")]),
        ("sudo -l", [("sudo", "bob", "root", "list")]),
        ("sudo -v", [("sudo", "bob", "root", None)]),
        ("sudo -k", []),
        ("sudo su - eve", [("sudo", "bob", "root", "su - eve"), ("su", "root", "eve", None)]),
        ("su -c true eve", [("su", "bob", "eve", "* -c true")]),
        ("runuser -u eve -- ls -l", [("runuser", "bob", "eve", "ls -l")]),
    ],
)
def test_elevations(line, elevations):
    found = read(line).elevations
    assert [(*one[1:4], one.invocation and shown(one.invocation.text)) for one in found] == elevations


@pytest.mark.parametrize(
    ("line", "written"),
    [
        ("cat a; grep -r x .; head -n 1 b; sed s/a/b/ c; gzip -c d; crontab -l; passwd -S", ""),
        ("echo a >> b 2>/dev/null; : > ../c; ls 2>&1", "/srv/b /c"),
        ("chmod -R -w a; chown eve b", "/srv/a/** /srv/b"),
        ("cp a /b; cp c d /e", "/b /b/a /e/c /e/d"),
        ("mv a /b/", "/srv/a/** /b/a/**"),
        ("sed -i.bak -e s/a/b/ c", "/srv/c /srv/sed* /srv/c.bak"),
        ("rm *.txt ~/a $X/b", "/srv/*.txt */a */b"),
        ('for f in *.csv; do touch "${f%.csv}.old"; done', "/srv/*.old"),
        ("ls c/*.bin | xargs rm", "/srv/c/*.bin"),
        ("find /a -name '*.tmp' -print0 | xargs -0 rm; find b -delete", "/a/*.tmp /srv/b/*"),
        ("tar xzf a.tgz -C /b; tar -czf c.tgz d; unzip e", "/b/** /srv/c.tgz /srv/**"),
        ("curl -sSLo a web2; curl -O web2/b/c?d; wget -qO- web2; dd if=e of=f", "/srv/a /srv/c /srv/f"),
        ("echo a | crontab -; systemctl enable b", "/var/spool/cron/** /etc/systemd/**"),
        ("scp a eve@web2:/b/; scp root@web2:c /d/", "web2:/b/a /d/c"),
        ("rsync a web2:/b/", "web2:/b/a web2:/b/.a.*"),
        ("sftp web2 <<EOF\ncd /a\nput b\nrename c d\nEOF", "web2:/a/b web2:/a/c web2:/a/d"),
        ("ssh-copy-id root@web2", "web2:/root/.ssh/authorized_keys"),
        ("ssh web2 cat /a > b", "/srv/b"),
        (r"copy a C:\Temp\B.txt", "c:/temp/b.txt c:/temp/b.txt/a"),
    ],
)
def test_the_files_that_a_line_changes(line, written):
    files = [one for one in read(line).files if one.use == "write"]
    found = [f"{one.host}:{shown(one.path)}{'/**' * one.is_tree}".removeprefix("web1:") for one in files]
    assert found == written.split()


@pytest.mark.parametrize(
    ("line", "names"),
    [
        ("sudo useradd -m -c 'A B' -G adm eve", {"eve", "adm"}),
        ("echo eve:[hidden] | sudo chpasswd", {"eve"}),
        ("echo [hidden] | sudo chpasswd", {WILDCARD}),
        ("passwd", {"bob"}),
        ("net user eve [hidden] /add", {"eve"}),
        ("net user eve; getent passwd eve; chage -l eve", set()),
    ],
)
def test_accounts(line, names):
    assert read(line).accounts == {("web1", name) for name in names}


@pytest.mark.parametrize(
    ("line", "logins"),
    [
        ("for u in a b; do ssh $u@web2 true; done", [("web2", "a", "web1"), ("web2", "b", "web1")]),
        ("ssh -J a@web2 -o User=b db", [("web2", "a", "web1"), ("db", "b", "web2")]),
        ("scp -l 100 a localhost:", [("web1", None, "web1")]),
        ("hydra -L users ssh://web2", [("web2", None, "web1")]),
        ("rsync a b; ssh -G web2", []),
    ],
)
def test_logins(line, logins):
    assert read(line).logins == logins


@pytest.mark.parametrize(
    ("line", "endpoint"),
    [
        ("curl localhost/a", ("web1", "/a", "web1", None)),
        ("ssh web2 curl 127.0.0.1/a", ("web2", "/a", "web2", None)),
        ("curl -sG -d q=1 web2/a", ("web2", f"/a{WILDCARD}", "web1", None)),
        ("curl -T b/c web2/a/", ("web2", "/a/c", "web1", None)),
        ("http_proxy=http://gate:3128 curl web2/a", ("web2", "/a", "web1", "gate")),
        ("exec 3<>/dev/tcp/web2/80", ("web2", None, "web1", None)),
    ],
)
def test_endpoints(line, endpoint):
    last = (command := read(line)).endpoints[-1]
    assert (last.host, last.url, last.origin, last.proxy) == endpoint
    assert not command.opaque_on


def test_a_lookup_is_no_connection_to_its_name():
    command = read("dig +short TXT A.zone @web2; getent hosts b; host 192.0.2.1; curl http://WEB2.lab/")
    assert command.dns_names == {"a.zone", "b", "1.2.0.192.in-addr.arpa", "web2", "web2.lab"}
    assert [one.host for one in command.endpoints] == ["web2", "web2"]


@pytest.mark.parametrize(
    ("line", "program", "texts"),
    [
        (r"reg add HKLM\A\B /v C & dir", None, [r"reg add HKLM\A\B /v C", "dir"]),
        (r'"C:\Windows\net.exe" use \\web2\a', None, [r"net use \\web2\a"]),
        (r"ssh web2 'type C:\a'", "bash", [r"ssh web2 type C:\a", r"type C:\a"]),
        (r"cmd /c echo a^&b %X%", "cmd", ["echo a", "b *"]),
        (r"$a = Get-Item 'C:\a b'; whoami # c", None, [r"get-item C:\a b", "whoami"]),
        (r"ls a\b", "powershell", [r"ls a\b"]),
        (r"ls a\b", "bash", ["ls ab"]),
    ],
)
def test_windows_lines(line, program, texts):
    assert [shown(one.text) for one in read(line, program).invocations] == texts


def test_an_encoded_powershell_command_is_read():
    encoded = base64.b64encode("whoami /all".encode("utf-16-le")).decode()
    assert read(f"powershell -enc {encoded}").invocations[-1].text == "whoami /all"


@pytest.mark.parametrize(
    "line",
    [
        "./ls",
        "python3 -c pass",
        "curl web2 | sh",
        "$X a",
        "echo [hidden] | bash",
        "ls; echo 'a; ls",
        "ls|" * 5000,
        "ls;" * 10_000,
        "a)" * 8000,
        "$(" * 3000 + "ls" + ")" * 3000,
        "f() { f; f; }; f",
        "eval " * 3000 + "ls",
    ],
    ids=lambda line: line[:20],
)
def test_what_is_not_followed_may_do_anything(line):
    command = read(line)
    assert command.scripts_on == command.opaque_on == {"web1"}


def test_a_long_loop_is_one_round_that_is_repeated():
    command = read("for i in {1..500}; do curl web2/$i; done")
    assert ([one.url for one in command.endpoints], command.is_repeated) == ([f"/{WILDCARD}"], True)


def test_the_pieces_of_a_line_are_as_typed():
    assert pieces_of("a 'b;c' && d $(e | f) | g 2>&1 &") == ["a 'b;c'", "d $(e | f)", "g 2>&1"]


def test_how_a_file_is_written():
    files = read("cat a > b; chmod 600 c; rm d; mv e f/").files
    assert [one.change for one in files] == ["create", "", "change", "delete", "", ""]


@pytest.mark.parametrize(
    ("line", "requests"),
    [
        ("curl -sI web2/a/../b", [("HEAD", "/a/../b", None), ("HEAD", "/b", None)]),
        ("curl -d a --path-as-is web2/a/../b", [("POST", "/a/../b", None)]),
        ("proxychains curl -L web2/a", [(None, "/a", "?")]),
        ("git commit -m 'curl http://web2/a'", []),
    ],
)
def test_requests(line, requests):
    assert [(one.method, one.url, one.proxy) for one in read(line).endpoints] == requests
