import json
import os
from pathlib import Path

import pytest

from aptl_mcp_common import ConfigError, ToolError, load_config
from aptl_mcp_common.config.variables import command_variables
from support.agent import config_with


def config(**container):
    return config_with(containers={"box": {"container_ip": "box.invalid", "ssh_user": "${WHO}", **container}})


def user_from(env_file):
    Path(".env").write_bytes(env_file)
    return load_config(config()).container.ssh_user


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("${SET}", "value"),
        ("a${SET}b${SET}", "avaluebvalue"),
        ("${SET:-other}", "value"),
        ("${NOT_SET:-other}", "other"),
        ("${EMPTY:-other}", "other"),
        ("${NOT_SET:-${SET}}/{id}", "value/{id}"),
        ("${SET:-${NOT_SET}}", "value"),
        ("${NOT_SET:-/a/{id}/b}", "/a/{id}/b"),
        ("${SET:-/a/{id}/b}", "value"),
        ("$${SET} $SET $$ ${1} }", "${SET} $SET $$ ${1} }"),
        ("${TRICKY}", "${SET}"),
    ],
)
def test_variables_are_filled_in(typed, meant, monkeypatch):
    for name, value in {"SET": "value", "EMPTY": "", "TRICKY": "${SET}"}.items():
        monkeypatch.setenv(name, value)

    container = load_config(config(ssh_user=typed)).container

    assert (container.ssh_user, container.unset) == (meant, {})


def test_a_number_or_a_switch_may_come_from_a_variable(monkeypatch):
    monkeypatch.setenv("ON", "false")

    container = load_config(
        config(ssh_port="${NOT_SET:-2023}", enabled="${ON}", ssh_key="${NOT_SET:-}")
    ).container

    assert (container.ssh_port, container.enabled, container.ssh_key) == (2023, False, None)


def test_an_unset_variable_fails_only_when_needed_and_is_named():
    container = load_config(config(ssh_port="${FIRST:-${SECOND}}")).container

    with pytest.raises(ToolError, match="ssh_port needs FIRST, SECOND; ssh_user needs WHO"):
        container.require_variables()


def test_the_order_of_the_sources(monkeypatch):
    path = Path("lab/a/b/c/d/config.json")
    path.parent.mkdir(parents=True)
    path.write_text(json.dumps(config()))

    def user():
        return load_config(path).container.ssh_user

    for file in ".env", "lab/.env", "lab/a/b/c/d/.env":
        Path(file).write_text(f"WHO={file}")
        assert user() == file
    monkeypatch.setenv("WHO", "environment")
    assert user() == "environment"


@pytest.mark.parametrize("env_file", ["own.env", os.devnull])
def test_with_an_env_file_no_other_file_is_read(env_file):
    path = Path("lab/config.json")
    path.parent.mkdir()
    path.write_text(json.dumps(config()))
    Path("own.env").write_text("OTHER=1")
    for found in ".env", "lab/.env":
        Path(found).write_text("WHO=stranger")

    assert load_config(path, env_file).container.unset == {"ssh_user": ("WHO",)}
    assert "WHO" not in command_variables(env_file)


def test_a_shipped_servers_paths_are_not_resolved_from_the_folder_of_a_device(monkeypatch):
    monkeypatch.setenv("RED_SSH_KEY", "key")

    assert load_config("red", os.devnull).container.ssh_key == Path.cwd() / "key"


@pytest.mark.parametrize(
    ("content", "value"),
    [
        (b"\xef\xbb\xbfWHO=kali\r\nOTHER=1\r\n", "kali"),
        ("WHO=zoë\r\n".encode("utf-16"), "zoë"),
        (b'# note\nexport WHO = "ka li"  # note\n', "ka li"),
        (b"WHO=pa$$w${HOME}$x#1", "pa$$w${HOME}$x#1"),
        (b'WHO="pa$${HOME}"', "pa$${HOME}"),
        (rb"WHO=C:\new\table", r"C:\new\table"),
        (rb"WHO='C:\new\table'", r"C:\new\table"),
    ],
)
def test_a_value_stays_as_typed(content, value):
    assert user_from(content) == value


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("WHO=zoë".encode("cp1252"), "Save it as UTF-8"),
        (b"#" * 2_000_000, "larger than"),
        (b"A=1\n" * 20_001, "more than 20,000 variables"),
        (b"not a variable\n" * 101, "not a .env file"),
    ],
    ids=["cp1252", "huge", "many", "prose"],
)
def test_an_unreadable_env_file_is_named(content, message):
    with pytest.raises(ConfigError, match=rf"\.env.*{message}"):
        user_from(content)


def test_a_line_that_cannot_be_read_is_named_and_the_rest_is_used(caplog):
    assert user_from(b'A=1\n\nB="hunter2\nWHO=kali\n') == "kali"
    assert ".env, line 3" in caplog.text
    assert "hunter2" not in caplog.text


@pytest.mark.parametrize(
    "content",
    [b'WHO="hunter2', b"WHO: hunter2", b"set WHO=hunter2", b'A="open\nWHO=hunter2\nB="closed"'],
    ids=["open quote", "colon", "batch file", "swallowed"],
)
def test_a_default_does_not_stand_in_for_a_line_that_cannot_be_read(content):
    Path(".env").write_bytes(content)

    with pytest.raises(ToolError, match=r"The value of WHO cannot be read\. .*\.env, line 1") as refusal:
        load_config(config(ssh_user="${WHO:-root}")).container.require_variables()
    assert "hunter2" not in str(refusal.value)


def test_a_name_alone_leaves_the_default_as_it_does_for_compose():
    Path(".env").write_text("WHO\n")

    assert load_config(config(ssh_user="${WHO:-root}")).container.ssh_user == "root"


def test_a_pipe_serves_every_config():
    reading, writing = os.pipe()
    with os.fdopen(reading), os.fdopen(writing, "w") as pipe:
        pipe.write("WHO=piped")
        pipe.close()

        assert [load_config(config(), f"/dev/fd/{reading}").container.ssh_user for _ in "ab"] == ["piped"] * 2


def test_a_missing_env_file_is_an_error():
    with pytest.raises(ConfigError, match=r"gone\.env: No such file"):
        load_config(config(), env_file="gone.env")
