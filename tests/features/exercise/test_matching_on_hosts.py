"""Which action gets an alert from a host's own logs: files, sudo, logins and accounts."""

import pytest

from support.debriefing import RED, USER, WEB1, WEB2, Lab

ON_WEB1 = {"target": f"student@{WEB1}:22"}


@pytest.fixture
def lab():
    return Lab()


def links(lab):
    return [{one.id for one in action.alerts} for action in lab.report().actions]


@pytest.mark.parametrize(
    ("command", "verdict"),
    [
        ("rm /srv/data/a.txt", "detected"),
        ("cd /srv && echo x >> data/a.txt", "detected"),
        ("cd /srv/other; rm ../data/a.txt", "detected"),
        ("cd /srv/other; rm a.txt", "missed"),
        ("chmod 600 /srv/data/*.txt", "detected"),
        ("chmod 600 /srv/data/*.csv", "missed"),
        ("rm -r /srv/data", "detected"),
        ("cp /tmp/a.txt /srv/data/", "detected"),
        ("cp /srv/data/a.txt /tmp/b", "missed"),
        ("cat /srv/data/a.txt", "missed"),
        ("echo rm /srv/data/a.txt", "missed"),
        ("""python3 -c 'open("/srv/data/a.txt", "w")'""", "detected"),
        ("./tidy.sh", "possible"),
        ("viewer /srv/data/a.txt", "possible"),
        ("patch /srv/data/a.txt fix.diff", "detected"),
        ("openssl x509 -in /srv/data/a.txt", "missed"),
        ("openssl enc -in /tmp/b -out /srv/data/a.txt", "detected"),
        ("rm a.txt", "possible"),
        ("rm data/a.txt", "detected"),
        ("ssh web2 rm /srv/data/a.txt", "missed"),
    ],
)
def test_a_changed_file(lab, command, verdict):
    lab.run(10, command, **ON_WEB1)
    lab.file(10.1, "/srv/data/a.txt")
    assert lab.verdicts() == [verdict]


@pytest.mark.parametrize(
    ("command", "path", "verdict"),
    [
        ("cp /tmp/x /bin/x", "/usr/bin/x", "detected"),
        ("touch /usr/sbin/x", "/sbin/x", "detected"),
        ("cd /lib && chmod -R a+r .", "/usr/lib/a/b", "detected"),
        ("touch /library/x", "/usr/library/x", "missed"),
    ],
)
def test_a_system_folder_is_the_same_under_usr(lab, command, path, verdict):
    lab.run(10, command, **ON_WEB1)
    lab.file(10.1, path)
    assert lab.verdicts() == [verdict]


def test_the_folder_that_the_shell_recorded_counts(lab):
    lab.run(10, "rm a.txt", cwd="/srv/data", **ON_WEB1)
    lab.run(20, "rm a.txt", cwd="/srv/other", **ON_WEB1)
    lab.file(10.1, "/srv/data/a.txt", "deleted")
    lab.file(20.1, "/srv/data/a.txt", "deleted")
    assert lab.verdicts() == ["detected", "missed"]


def test_a_reader_does_not_take_the_alert_of_a_writer(lab):
    lab.run(10, "cat /srv/a", **ON_WEB1)
    lab.run(10.3, "chmod 600 /srv/a", **ON_WEB1)
    alert = lab.file(10.31, "/srv/a")
    assert links(lab) == [set(), {alert}]


def test_a_later_change_of_the_same_file_is_someone_elses(lab):
    lab.run(10, "touch /srv/a", **ON_WEB1)
    alert = lab.file(10.1, "/srv/a", "added")
    lab.file(30, "/srv/a")
    assert links(lab) == [{alert}]
    assert lab.report().alert_origins == {"action": 1, "unexplained": 1}


def test_a_prompt_sensors_alert_is_not_for_a_command_that_began_after_it(lab):
    for number in range(3):
        lab.run(number, f"touch /srv/{number}", **ON_WEB1)
        lab.file(number + 0.01, f"/srv/{number}")
    lab.run(10, "./stamp.sh", **ON_WEB1)
    lab.run(10.7, "touch /srv/stamp", **ON_WEB1)
    lab.file(10.1, "/srv/stamp", "added")
    assert lab.verdicts()[3:] == ["possible", "missed"]


def test_a_file_that_changes_all_the_time_does_not_count_for_a_script(lab):
    for time in (-40, -20, 10.1):
        lab.file(time, "/srv/status")
    lab.run(10, "./tidy.sh", **ON_WEB1)
    lab.run(20, "./tidy.sh", **ON_WEB1)
    lab.file(20.1, "/srv/new")
    assert lab.verdicts() == ["missed", "possible"]


@pytest.mark.parametrize("whole_seconds", [False, True])
@pytest.mark.parametrize(
    ("command", "logged"),
    [
        ("sudo -n id", "/usr/bin/id"),
        ("echo ann:[hidden] | sudo chpasswd", "/usr/sbin/chpasswd"),
        ("sudo sh -c 'ls /root; id'", "/usr/bin/sh -c ls /root; id"),
        ("sudo ls /var/log/*.log", "/usr/bin/ls /var/log/a.log /var/log/b.log"),
    ],
)
def test_sudo_gets_its_three_alerts_and_not_those_of_another_user(lab, command, logged, whole_seconds):
    lab.sudo(-30, "operator", logged, uid=1001, whole_seconds=whole_seconds)
    lab.run(10, command, **ON_WEB1)
    ours = lab.sudo(10.1, "student", logged, whole_seconds=whole_seconds)
    lab.sudo(11.1, "operator", logged, uid=1001, whole_seconds=whole_seconds)
    assert links(lab) == [set(ours)]


def test_another_users_sudo_is_no_detection(lab):
    lab.run(10, "sudo id", **ON_WEB1)
    lab.sudo(10.1, "operator", "/usr/bin/id", uid=1001)
    report = lab.report()
    assert (report.actions[0].verdict, report.alert_origins) == ("missed", {"other": 3})


@pytest.mark.parametrize("whole_seconds", [False, True])
def test_logins_in_quick_succession_each_go_to_their_command_with_their_sessions(lab, whole_seconds):
    expected = []
    for number, time in enumerate((10, 10.5, 11, 11.5)):
        lab.run(time, f"ssh deploy@web1 ls /{number}", duration_ms=400)
        expected.append(set(lab.login(time + 0.25, "deploy", pid=100 + number, whole_seconds=whole_seconds)))
        lab.login(time + 0.26, "deploy", pid=200 + number, source=USER, whole_seconds=whole_seconds)
    assert links(lab) == expected


def test_the_end_of_a_nested_shell_goes_to_its_exit(lab):
    lab.call(
        10,
        "kali_session_command",
        {"command": "ssh deploy@web1"},
        session="s",
        duration_ms=20_200,
        exit_code=0,
    )
    lab.type(30, "exit")
    *opened, closed = lab.login(10.2, "deploy", pid=7, seconds=19.9)
    assert links(lab) == [set(opened), {closed}]


@pytest.mark.parametrize(
    ("command", "verdict"),
    [("ssh ann@web1", "detected"), ("ssh bob@web1", "missed"), ("hydra -L users ssh://web1", "detected")],
)
def test_a_failed_login_as_another_user_is_another_commands(lab, command, verdict):
    lab.run(10, command)
    lab.syslog(10.1, f"sshd[7]: Invalid user ann from {RED} port 50000")
    assert lab.verdicts() == [verdict]


def test_a_probe_of_the_ssh_port_is_not_our_own_login(lab):
    lab.run(5, "id", **ON_WEB1)
    lab.run(10, "nmap -sV web1")
    lab.syslog(10.1, f"sshd[7]: Did not receive identification string from {RED} port 50000")
    assert lab.verdicts() == ["missed", "detected"]


def test_a_new_account_goes_to_the_command_that_made_it(lab):
    lab.run(10, "useradd ann", target=f"root@{WEB1}:22")
    lab.run(10.3, "id ann", target=f"root@{WEB1}:22")
    lab.run(11, "useradd bob", target=f"root@{WEB1}:22")
    lab.syslog(10.1, "useradd[7]: new user: name=ann, UID=1002, GID=1002, home=/home/ann, shell=/bin/sh")
    assert lab.verdicts() == ["detected", "missed", "missed"]


@pytest.mark.parametrize(("target", "verdict"), [(WEB1, "detected"), (WEB2, "missed")])
def test_localhost_is_the_host_on_which_the_command_ran(lab, target, verdict):
    lab.run(10, "curl http://localhost/info", target=f"student@{target}:22")
    lab.host(10.1, srcip="127.0.0.1", url="/info")
    assert lab.verdicts() == [verdict]


@pytest.mark.parametrize(("runs", "verdict"), [(1, "possible"), (2, "detected")])
def test_a_name_that_is_not_listed_is_the_host_on_which_its_commands_were_seen(lab, runs, verdict):
    for number in range(runs):
        lab.run(10 + 10 * number, f"ssh prod touch /srv/{number}")
        lab.file(10.1 + 10 * number, f"/srv/{number}")
    lab.run(100, "ssh prod true")
    lab.login(100.1, "deploy", pid=7)
    assert lab.verdicts() == ["detected"] * runs + [verdict]
    assert lab.report().actions[-1].hosts == ["web1" if verdict == "detected" else "prod"]


def test_an_unknown_program_surely_made_the_new_file_that_it_names(lab):
    lab.run(10, "exporter /srv/a", **ON_WEB1)
    lab.file(10.1, "/srv/a", "added")
    assert lab.verdicts() == ["detected"]


@pytest.mark.parametrize("home", ["/home/student", "/srv/users/student"])
def test_a_short_name_without_a_folder_is_in_the_users_home(lab, home):
    lab.run(10, "rm a.txt", **ON_WEB1)
    lab.file(10.1, f"{home}/a.txt", "deleted")
    assert lab.verdicts() == ["detected"]


@pytest.mark.parametrize(
    ("command", "delay", "verdict"),
    [
        ("touch /srv/a &", 30, "detected"),
        ("touch /srv/a &", 900, "possible"),
        ("(sleep 900; touch /srv/a) &", 900, "detected"),
        ("echo touch /srv/a | at now + 15 minutes", 900, "detected"),
    ],
)
def test_a_background_job_surely_takes_a_late_change_only_if_it_may_last(lab, command, delay, verdict):
    lab.run(10, command, **ON_WEB1)
    lab.file(10 + delay, "/srv/a")
    assert lab.verdicts() == [verdict]


@pytest.mark.parametrize(("runs", "verdict"), [(1, "possible"), (2, "detected")])
def test_an_agent_at_another_address_is_the_host_whose_commands_it_saw(lab, runs, verdict):
    for number in range(runs):
        lab.run(10 + 10 * number, f"touch /srv/{number}", **ON_WEB1)
        lab.file(10.1 + 10 * number, f"/srv/{number}")
        lab.events[-1]["agent"] = {"name": "db9", "ip": "192.0.2.99"}
    report = lab.report()
    assert [one.verdict for one in report.actions] == [verdict] * runs
    assert report.warnings == ["hosts does not list 192.0.2.99. Its alerts show that it is web1."][: runs - 1]


def test_a_host_whose_clock_is_wrong_while_the_managers_is_right(lab):
    expected = []
    for number, time in enumerate((10, 47, 95, 300)):
        lab.run(time, f"sudo ls /srv/{number}", **ON_WEB1)
        expected.append(set(lab.sudo(time - 39.9, "student", f"/usr/bin/ls /srv/{number}", delay=41)))
    lab.run(200, "ssh deploy@web1 true")
    expected.insert(3, set(lab.login(160.1, "deploy", pid=7, delay=41)))
    lab.calls.sort(key=lambda call: call["time"])
    assert links(lab) == expected
