"""Labels actions with ATT&CK techniques. No match depends on a label."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from .actions import Action
from .attack import current_id
from .matching import Tally
from .report import GradedAction, Kind, Technique

GUESSES = {
    program: technique
    for technique, programs in {
        "T1046": "nmap masscan rustscan",
        "T1018": "ping fping arping netdiscover",
        "T1595.002": "nikto nuclei wpscan",
        "T1595.003": "gobuster dirb dirsearch ffuf feroxbuster wfuzz",
        "T1190": "sqlmap",
        "T1110": "hydra medusa ncrack",
        "T1110.002": "john hashcat",
        "T1021.004": "ssh",
        "T1021.006": "evil-winrm",
        "T1135": "smbclient smbmap showmount",
        "T1087": "enum4linux ldapsearch",
        "T1033": "whoami id",
        "T1082": "uname",
        "T1057": "ps",
        "T1049": "netstat ss",
        "T1040": "tcpdump tshark",
        "T1136.001": "useradd adduser",
        "T1053.003": "crontab",
    }.items()
    for program in programs.split()
}


_technique = lru_cache(maxsize=2**10)(Technique)


def techniques_of(
    kinds: Mapping[Action, Kind], alerts: Mapping[Action, Tally]
) -> dict[Action, Technique | None]:
    """Label each action as red does, or else as its alerts do, or those of similar actions, or by a guess.

    Only a detected action has alerts. If nothing else took their label, its coverage would be 100%.
    """
    from_alerts = {one: label for one in kinds if one in alerts and (label := _first_label(alerts[one]))}
    of_similar = defaultdict(set)
    for action, label in from_alerts.items():
        of_similar[kinds[action].deed, kinds[action].program].add(label)

    def technique_of(action: Action, kind: Kind) -> Technique | None:
        if action.step and action.step.technique:
            return _technique(current_id(action.step.technique), "red")
        if action in from_alerts:
            return _technique(from_alerts[action], "alert")
        if action not in alerts and len(labels := of_similar[kind.deed, kind.program]) == 1:
            return _technique(*labels, "similar")
        # The last program says the most: in `ssh web1 id`, that is `id`.
        programs = [one.program for one in action.command.invocations if one.program in GUESSES]
        return _technique(GUESSES[programs[-1]], "guess") if programs else None

    return {action: technique_of(action, kind) for action, kind in kinds.items()}


def _first_label(alerts: Tally) -> str | None:
    return next((current_id(hit.event.techniques[0]) for hit in alerts.samples if hit.event.techniques), None)


def without_a_figure(actions: Sequence[GradedAction]) -> set[str]:
    """Return the techniques whose coverage would flatter.

    An alert gave each of them to an action, and a like action that was not detected is not counted with it.
    """
    undetected = defaultdict(set)
    for action in actions:
        label = action.technique
        if action.verdict not in ("detected", "not_observable") and not (label and label.source == "red"):
            undetected[_likeness(action.kind)].add(label and label.id)
    return {
        one.technique.id
        for one in actions
        if one.technique and one.technique.source == "alert"
        if undetected[_likeness(one.kind)] - {one.technique.id}
    }


def _likeness(kind: Kind) -> str:
    """Two requests are alike whichever program made them. Of a plain command, only the program is known."""
    return kind.program if kind.deed == "command" else kind.deed


def guessed_techniques(actions: Iterable[GradedAction]) -> set[str]:
    """Return the techniques that nothing but a guess labels any action with."""
    labels = {action.technique for action in actions if action.technique}
    return {one.id for one in labels} - {one.id for one in labels if one.source != "guess"}
