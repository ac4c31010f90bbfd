"""Labels actions with ATT&CK techniques. No match depends on a label.

The ids and names are from MITRE ATT&CK®, © The MITRE Corporation.
"""

from collections.abc import Iterable

from ..sensors.events import Event
from .actions import Action
from .report import Technique

OTHER_TACTIC = "Other"

TACTICS = {
    "Reconnaissance": {
        "T1595": "Active Scanning",
        "T1592": "Gather Victim Host Information",
        "T1590": "Gather Victim Network Information",
    },
    "Initial Access": {
        "T1190": "Exploit Public-Facing Application",
        "T1133": "External Remote Services",
        "T1566": "Phishing",
        "T1078": "Valid Accounts",
    },
    "Execution": {
        "T1059": "Command and Scripting Interpreter",
        "T1203": "Exploitation for Client Execution",
        "T1569": "System Services",
        "T1047": "Windows Management Instrumentation",
    },
    "Persistence": {
        "T1098": "Account Manipulation",
        "T1547": "Boot or Logon Autostart Execution",
        "T1136": "Create Account",
        "T1543": "Create or Modify System Process",
        "T1053": "Scheduled Task/Job",
        "T1505": "Server Software Component",
    },
    "Privilege Escalation": {
        "T1548": "Abuse Elevation Control Mechanism",
        "T1611": "Escape to Host",
        "T1068": "Exploitation for Privilege Escalation",
        "T1055": "Process Injection",
    },
    "Defense Evasion": {
        "T1222": "File and Directory Permissions Modification",
        "T1562": "Impair Defenses",
        "T1070": "Indicator Removal",
        "T1036": "Masquerading",
        "T1027": "Obfuscated Files or Information",
    },
    "Credential Access": {
        "T1557": "Adversary-in-the-Middle",
        "T1110": "Brute Force",
        "T1555": "Credentials from Password Stores",
        "T1040": "Network Sniffing",
        "T1003": "OS Credential Dumping",
        "T1558": "Steal or Forge Kerberos Tickets",
        "T1552": "Unsecured Credentials",
    },
    "Discovery": {
        "T1087": "Account Discovery",
        "T1083": "File and Directory Discovery",
        "T1046": "Network Service Discovery",
        "T1135": "Network Share Discovery",
        "T1069": "Permission Groups Discovery",
        "T1057": "Process Discovery",
        "T1018": "Remote System Discovery",
        "T1082": "System Information Discovery",
        "T1016": "System Network Configuration Discovery",
        "T1049": "System Network Connections Discovery",
        "T1033": "System Owner/User Discovery",
    },
    "Lateral Movement": {
        "T1210": "Exploitation of Remote Services",
        "T1570": "Lateral Tool Transfer",
        "T1021": "Remote Services",
        "T1550": "Use Alternate Authentication Material",
    },
    "Collection": {
        "T1560": "Archive Collected Data",
        "T1213": "Data from Information Repositories",
        "T1005": "Data from Local System",
        "T1039": "Data from Network Shared Drive",
    },
    "Command and Control": {
        "T1071": "Application Layer Protocol",
        "T1105": "Ingress Tool Transfer",
        "T1095": "Non-Application Layer Protocol",
        "T1572": "Protocol Tunneling",
        "T1090": "Proxy",
    },
    "Exfiltration": {
        "T1048": "Exfiltration Over Alternative Protocol",
        "T1041": "Exfiltration Over C2 Channel",
        "T1567": "Exfiltration Over Web Service",
    },
    "Impact": {
        "T1485": "Data Destruction",
        "T1486": "Data Encrypted for Impact",
        "T1565": "Data Manipulation",
        "T1499": "Endpoint Denial of Service",
        "T1489": "Service Stop",
    },
}
"""The techniques that are common in a lab, each under one of its tactics, in the order of the matrix."""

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


def technique_of(action: Action, alerts: Iterable[Event]) -> Technique | None:
    """Return red's own label, or else that of the first alert with one, or else a guess from a program."""
    if action.step and action.step.technique:
        return Technique(action.step.technique, "red")
    if labelled := next((alert for alert in alerts if alert.techniques), None):
        return Technique(labelled.techniques[0], "alert")
    # The last program says the most: in `ssh web1 id`, that is `id`.
    programs = [one.program for one in reversed(action.command.invocations) if one.program in GUESSES]
    return Technique(GUESSES[programs[0]], "guess") if programs else None


def parent_of(technique: str) -> str:
    return technique.partition(".")[0]


def describe(technique: str) -> tuple[str, str]:
    """Return a technique's tactic and name. A sub-technique gets those of its parent."""
    parent = parent_of(technique)
    found = ((tactic, names[parent]) for tactic, names in TACTICS.items() if parent in names)
    return next(found, (OTHER_TACTIC, ""))
