"""The flags that an exercise adds to the commands of the library and of the console."""

from functools import partial
from typing import Any

import click

from aptl_mcp_common.cli.options import EXISTING_FILE, extend_command, refuse_together

from .sensors.flags import alerts_option, map_option

_ocsf_option = click.option(
    "--ocsf", is_flag=True, help="Print shell commands as OCSF events, one JSON object per line."
)


def add_flags(name: str, command: click.Command) -> None:
    """Give `serve`, `console` and `audit` the flag `--exercise`, and those that go with it."""

    def exercise_option(meaning: str) -> Any:
        return click.option("--exercise", type=EXISTING_FILE, help=meaning)

    if name == "serve":
        option = exercise_option("Give the teams of this exercise file their tools.")
        extend_command(command, [option], _serve_exercise, before="caller")
        if any(one.name == "console" for one in command.params):
            extend_command(command, [alerts_option, map_option], _show_alerts, before="max_calls")
    elif name == "console":
        option = exercise_option("Show the debrief of this exercise file.")
        extend_command(command, [option], _serve_exercise, before="port")
        extend_command(command, [alerts_option, map_option], _show_alerts, before="port")
        extend_command(command, [], _show_pack, before="port")  # the last to be added is the first to run
    elif name == "audit":
        option = exercise_option(
            "With --verify, also check the heads in this exercise file, or check this pack. With --ocsf, "
            "print only its red team."
        )
        extend_command(command, [_ocsf_option, option], _audit_exercise, before="folder")


def _serve_exercise(flags: dict[str, Any]) -> None:
    flags["runtime_options"] = {**flags.get("runtime_options", {}), "exercise": flags.pop("exercise")}


def _show_alerts(flags: dict[str, Any]) -> None:
    alert_files, map_files = flags.pop("alert_files"), flags.pop("map_files")
    if not (alert_files or map_files):
        return
    if not (flags.get("console", True) or (flags["exercise"] and flags["access_file"])):
        flag = "--alerts" if alert_files else "--map"
        raise click.UsageError(
            f"{flag} is for an instructor's debrief, so it needs --console, or --exercise and --access-file."
        )
    from .sensors.map_files import load_maps
    from .tools import ExerciseWithAlerts

    maps = load_maps(map_files)
    if flags["exercise"]:
        flags["exercise"] = ExerciseWithAlerts(flags["exercise"], alert_files, maps)
    options = {"alert_files": alert_files, "maps": maps}
    flags["console_options"] = {**flags.get("console_options", {}), **options}


def _show_pack(flags: dict[str, Any]) -> None:
    from .console.pack import open_pack_among

    open_pack_among(flags)


def _audit_exercise(flags: dict[str, Any]) -> None:
    is_ocsf, path = flags.pop("ocsf"), flags.pop("exercise")
    refuse_together(csv=flags["as_csv"], ocsf=is_ocsf, summary=flags["summary"], verify=flags["verify"])
    if flags["folder"] and flags["folder"].is_file() and not flags["verify"]:
        from .packs.opening import is_pack, open_pack

        if is_pack(flags["folder"]):
            flags["folder"] = click.get_current_context().with_resource(open_pack(flags["folder"])).record
    if flags["verify"] and (path or flags["folder"]):
        from .packs.opening import is_pack
        from .verifying import verify

        if path and is_pack(path):
            if flags["folder"]:
                raise click.UsageError("A pack holds its own record, so leave out --folder.")
            flags["folder"], path = path, None
        flags["verify_with"] = lambda record: verify(record, path)
    elif is_ocsf:
        from .debrief.calls import calls_inside
        from .file import load_exercise
        from .ocsf import calls_of_red, is_of_red, ocsf_events

        exercise = load_exercise(path) if path else None
        flags["convert"] = partial(ocsf_events, is_following=flags["follow"])
        if exercise and flags["follow"]:
            flags["convert"] = lambda calls: ocsf_events(calls_of_red(calls, exercise), is_following=True)
        elif exercise:
            flags["select"] = lambda record, wanted: (
                one for one in calls_inside(exercise, record, wanted) if is_of_red(one, exercise)
            )
    elif path:
        raise click.UsageError("--exercise needs --verify or --ocsf.")
