"""An alert that is nearly a command's is told from one that is."""

import pytest

from support.debriefing import RED, USER, WEB1, WEB2, Lab, at

ON_KALI, ON_WEB1, FORWARDED = f"kali@{RED}:22", f"student@{WEB1}:22", "student@127.0.0.1:2201"
TLS_CLIENT = "openssl s_client -connect web1:443 -servername shop.test"


@pytest.fixture
def lab():
    return Lab()


@pytest.mark.parametrize(
    ("command", "logged", "verdict"),
    [
        ("which nmap", "/bin/sh /usr/bin/which nmap", "detected"),
        ("grep -E 'root|adm' /etc/group", "grep -E root|adm /etc/group", "detected"),
        ("egrep root /etc/group", "grep -E root /etc/group", "detected"),
        ("ls", "ls --color=auto", "detected"),
        ("sudo id", "sudo id", "detected"),
        ("cat /etc/*.conf", "cat /etc/a.conf /etc/b.conf", "detected"),
        ("id", "id -u", "missed"),
        ("cp /etc/a /tmp/b", "cp /tmp/b /etc/a", "missed"),
        ("crontab -l", "crontab -r", "missed"),
        ("./job.sh", "cat /etc/group", "possible"),
    ],
)
def test_a_program_that_ran(lab, command, logged, verdict):
    lab.run(10, command, target=ON_WEB1)
    lab.host(10.1, output_fields={"proc.cmdline": logged})
    assert lab.verdicts() == [verdict]


@pytest.mark.parametrize(
    ("target", "verdict"),
    [(ON_KALI, "not_observable"), (FORWARDED, "detected"), ("root@docker://unlisted", "detected")],
)
def test_a_shell_may_be_on_a_lab_host_unless_it_is_known_to_be_on_reds_machine(lab, target, verdict):
    lab.run(10, "touch /srv/a", target=target)
    lab.file(10.1, "/srv/a", "added")
    assert lab.verdicts() == [verdict]


@pytest.mark.parametrize(
    ("command", "logged", "verdict"),
    [
        ("sudo -i", "/bin/bash", "detected"),
        ("sudo -i", "/usr/bin/systemctl restart nginx", "missed"),
        ("sudo iptables", "/usr/sbin/iptables -F", "missed"),
        ("sudo -u '#0' id", "/usr/bin/id", "detected"),
    ],
)
def test_a_line_of_sudo(lab, command, logged, verdict):
    lab.run(10, command, target=ON_WEB1)
    lab.sudo(10.1, "student", logged)
    assert lab.verdicts() == [verdict]


def test_a_file_that_is_made_and_removed_before_either_alert_comes(lab):
    lab.run(10, "touch /srv/a", target=ON_WEB1)
    lab.run(11, "rm /srv/a", target=ON_WEB1)
    alerts = [[lab.file(11.9, "/srv/a", "added")], [lab.file(12.9, "/srv/a", "deleted")]]
    assert [[one.id for one in action.alerts] for action in lab.report().actions] == alerts


@pytest.mark.parametrize(
    ("command", "key", "verdict"),
    [
        (r"reg add HKCU\Lab\Run /v A /d x", r"HKU\S-1-5-21-1-1001\Lab\Run\A", "detected"),
        (r"reg add HKLM\Lab\Run /v A /d x", r"HKLM\Lab\Run\B", "missed"),
        (r"reg add HKLM\Lab\Run /v A /d x", r"HKLM\Lab\RunOnce\A", "missed"),
        (r"reg query HKLM\Lab\Run", r"HKLM\Lab\Run\A", "missed"),
    ],
)
def test_a_changed_registry_key(lab, command, key, verdict):
    lab.run(10, command, target=ON_WEB1, shell="cmd")
    system = {"providerName": "Microsoft-Windows-Sysmon", "eventID": "13"}
    lab.host(10.1, win={"system": system, "eventdata": {"eventType": "SetValue", "targetObject": key}})
    assert lab.verdicts() == [verdict]


@pytest.mark.parametrize(
    ("command", "target", "fields", "verdict"),
    [
        ("curl http://shop.test/a", ON_KALI, {"http": {"url": "/a", "hostname": "shop.test"}}, "detected"),
        ("curl http://shop.test/a", ON_KALI, {"http": {"url": "/a", "hostname": "blog.test"}}, "missed"),
        ("curl https://shop.test/a", ON_KALI, {"dest_port": 443, "tls": {"sni": "blog.test"}}, "missed"),
        ("curl http://web1/a", ON_KALI, {"dest_port": None, "proto": "ICMP"}, "missed"),
        ("nmap -O -p 22 web1", ON_KALI, {"dest_port": 40125, "proto": "UDP"}, "detected"),
        (
            "nc web1 44444",
            ON_KALI,
            {"src_ip": WEB1, "src_port": 44444, "dest_ip": RED, "dest_port": 41000},
            "detected",
        ),
        ("nc -lp 4444", ON_KALI, {"src_ip": WEB1, "dest_ip": RED, "dest_port": 4444}, "possible"),
        (f"nc {RED} 4444", ON_WEB1, {"src_ip": WEB1, "dest_ip": RED, "dest_port": 4444}, "detected"),
        (f"nc {RED} 4444", ON_WEB1, {"src_ip": USER, "dest_ip": RED, "dest_port": 4444}, "missed"),
        ("dig a.lab.test", ON_WEB1, {"dest_port": 53, "dns": {"rrname": "a.lab.test"}}, "missed"),
        ("curl http://web1/a", ON_KALI, {"payload_printable": "GET /a HTTP/1.1\r\n"}, "detected"),
        ("curl http://web1/a", ON_KALI, {"payload_printable": "GET /b HTTP/1.1\r\n"}, "missed"),
        ("curl http://web1/a", ON_KALI, {"payload_printable": "GET / HTTP/1.1\r\n"}, "missed"),
        (f"nmap -D {USER},ME -p 80 web1", ON_KALI, {"src_ip": USER}, "detected"),
        (f"nmap -D {USER},ME -p 22 web1", ON_KALI, {"src_ip": USER}, "missed"),
        ("nmap -D web2 -p 80 web1", ON_KALI, {"dest_ip": WEB2}, "missed"),
        (TLS_CLIENT, ON_KALI, {"dest_port": 443, "tls": {"sni": "shop.test"}}, "detected"),
        (TLS_CLIENT, ON_KALI, {"dest_port": 443, "tls": {"sni": "blog.test"}}, "missed"),
    ],
)
def test_a_connection(lab, command, target, fields, verdict):
    lab.run(10, command, target=target)
    lab.network(10.1)
    lab.events[-1] |= {"src_port": 50000} | fields
    assert lab.verdicts() == [verdict]


@pytest.mark.parametrize(
    ("agent", "log", "verdict"),
    [
        ("web1", "something happened", "possible"),
        ("web1", f"refused the client {USER}", "missed"),
        ("web2", "something happened", "missed"),
        ("firewall", f"drop {RED} to {WEB1}", "possible"),
        ("firewall", f"drop {RED} to {WEB2}", "missed"),
    ],
)
def test_an_alert_that_is_not_understood(lab, agent, log, verdict):
    lab.run(10, "nc -z web1 23")
    lab.host(10.1, log, agent=agent)
    assert lab.verdicts() == [verdict]


@pytest.mark.parametrize(("name", "verdict"), [("one.lab.test", "detected"), ("two.lab.test", "missed")])
@pytest.mark.parametrize(
    "line",
    [
        "named[1]: client @0x7f {source}#5123 ({name}): query (cache) '{name}/A/IN' denied",
        "named[1]: queries: info: client {source}#5123 ({name}): query: {name} IN A +E(0)",
        "dnsmasq[1]: query[A] {name} from {source}",
    ],
)
def test_a_query_in_a_name_servers_log(lab, line, name, verdict):
    lab.run(10, "dig @web1 one.lab.test")
    lab.syslog(10.1, line.format(source=RED, name=name))
    assert lab.verdicts() == [verdict]


@pytest.mark.parametrize(
    ("flags", "users", "count"),
    [
        ("-U 'LAB\\bob%x'", ["eve", "Bob", "ANONYMOUS LOGON", "ann"], 2),
        ("--user=bob", ["eve"], 0),
        ("-Ubob -WUNIT", ["bob"], 1),
        ('-U "$WHO"', ["eve"], 1),
    ],
)
def test_a_client_that_names_its_user_gets_no_login_of_another(lab, flags, users, count):
    lab.run(10, f"smbclient -L web1 {flags}")
    system = {"providerName": "Microsoft-Windows-Security-Auditing", "eventID": "4625"}
    for user in users:
        lab.host(10.1, win={"system": system, "eventdata": {"targetUserName": user, "ipAddress": RED}})
    (action,) = lab.report().actions
    assert (action.verdict, len(action.alerts)) == ("detected" if count else "missed", count)


@pytest.mark.parametrize(
    ("agent", "image", "verdict"),
    [("web1", "curl.exe", "detected"), ("web1", "chrome.exe", "possible"), ("web2", "nginx.exe", "detected")],
)
def test_a_connection_that_another_program_made(lab, agent, image, verdict):
    lab.run(10, "curl http://web2/a", target=ON_WEB1)
    system = {"providerName": "Microsoft-Windows-Sysmon", "eventID": "3"}
    ends = {"sourceIp": WEB1, "destinationIp": WEB2, "destinationPort": "80"}
    lab.host(10.1, agent=agent, win={"system": system, "eventdata": ends | {"image": f"C:/x/{image}"}})
    assert lab.verdicts() == [verdict]


def test_a_path_that_every_machine_has_is_no_evidence_in_free_text(lab):
    lab.run(10, "cat /etc/passwd", target=ON_WEB1)
    lab.host(40, "Ensure that permissions on /etc/passwd are configured")
    assert lab.verdicts() == ["missed"]


def test_an_alert_that_wazuh_stamps_late_goes_by_its_log_line(lab):
    lab.run(10, "ssh bob@web1")
    lab.syslog(10.1, f"sshd[7]: Failed password for bob from {RED} port 50000 ssh2", delay=10)
    (action,) = lab.report().actions
    assert (action.verdict, action.seconds_to_detect) == ("detected", 10.1)


def test_a_typed_line_does_not_surely_take_a_change_of_much_later(lab):
    lab.call(10, "kali_session_command", {"command": "ssh web1"}, session="s", outcome="running")
    lab.type(20, "touch /srv/a")
    lab.file(3000, "/srv/a")
    assert lab.verdicts()[1] == "possible"


def test_a_password_is_no_gap_if_its_login_raised_an_alert(lab):
    lab.call(
        10, "kali_session_command", {"command": "ssh bob@web1"}, session="s", duration_ms=90_000, exit_code=0
    )
    for time in (15, 40):
        lab.call(time, "kali_session_input", {"text": "[hidden]", "secret": True}, session="s")
    lab.login(15.1, "bob", pid=7, seconds=84)
    assert lab.verdicts() == ["detected", "possible", "missed"]


def test_repeats_whose_alerts_each_come_during_the_next_are_all_detected(lab):
    for time in (10, 11.2, 12.4):
        lab.run(time, "curl http://web1/a", duration_ms=100)
        lab.network(time + 1.5, "/a")
    assert lab.verdicts() == ["detected"] * 3


def test_strangers_who_go_to_many_addresses_are_one_row_of_noise(lab):
    lab.exercise["end"] = at(100)
    for number in range(50):
        lab.network(number, source=USER, host=f"203.0.113.{number}")
    assert [(one.host, one.count) for one in lab.report().noise] == [("", 50)]


@pytest.mark.parametrize(("writer", "expected"), [("web2", "missed detected"), ("a1b2c3", "detected missed")])
def test_a_line_in_an_agents_own_syslog_is_of_the_listed_host_that_wrote_it(lab, writer, expected):
    for host in (WEB1, WEB2):
        lab.run(10, "sudo ls /root", target=f"student@{host}:22")
    lab.host(10.2, f"{at(10.1)} {writer} sudo: student : PWD=/ ; USER=root ; COMMAND=/usr/bin/ls /root")
    lab.events[-1]["location"] = "/var/log/syslog"
    assert lab.verdicts() == expected.split()


def test_an_event_in_a_listed_container_is_not_of_the_host_that_runs_it(lab):
    for host in (WEB1, WEB2):
        lab.run(10, "ls /root", target=f"student@{host}:22")
    lab.host(10.1, hostname="web1", output_fields={"proc.cmdline": "ls /root", "container.name": "web2"})
    assert lab.verdicts() == ["missed", "detected"]
