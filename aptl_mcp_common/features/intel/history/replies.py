"""Builds the JSON for a view's CVEs, fixes and leads."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from datetime import UTC, datetime
from textwrap import shorten
from typing import Any, get_args

from aptl_mcp_common.text.catalogue_ids import cve_number

from ..knowledge.records import Record, Source, unique, without_empty
from ..knowledge.snapshot.withholding import without_mentions
from .advisories import Evidence
from .view import Fix, View

Json = dict[str, Any]

SEVERITIES = ("low", "medium", "high", "critical")
_STRONGEST_FIRST: tuple[Evidence, ...] = get_args(Evidence)
_SUMMARY_CHARS = 200
_MAX_LISTED = 12
"""The most files or functions that one row lists."""


def cve_row(records: Mapping[Source, Record], withheld: Collection[str]) -> Json:
    """Summarise one CVE, without the sentences that mention a withheld one."""
    record = records.get("cve") or records["kev"]
    cvss = record.details.get("cvss", {})
    text = without_mentions(record.name, withheld) or without_mentions(record.description, withheld)
    return without_empty(
        id=record.id,
        severity=_severity(record),
        cvss=cvss.get("score"),
        kev="kev" in records or None,
        cwes=record.links.get("weakness"),
        summary=shorten(text, _SUMMARY_CHARS, placeholder=" […]"),
    )


def cve_rows(view: View) -> list[Json]:
    """Summarise the product's shown CVEs, the latest id first."""
    ids = sorted(view.cves, key=cve_number, reverse=True)
    return [cve_row(view.cves[cve_id].records, view.withheld) for cve_id in ids]


def ranked(fixes: Iterable[Fix]) -> list[Fix]:
    """Put the fixes of a shown CVE first and those found by words alone last, each group newest first."""

    def order(fix: Fix) -> tuple[bool, bool, int, str]:
        by_words_alone = fix.found_by == {"security_words"}
        return not fix.cve_ids, by_words_alone, -fix.commit.committed_at, fix.commit.sha

    return sorted(fixes, key=order)


def fix_rows(view: View, fixes: Collection[Fix]) -> list[Json]:
    """Describe each fix. Its paths are those that the files had in that commit."""
    commits = [fix.commit for fix in fixes]
    files, functions = view.project.changes.files(commits), view.project.changes.functions(commits)
    rows = []
    for fix in fixes:
        sha = fix.commit.sha
        names = unique(name for in_file in functions[sha].values() for name in in_file)
        rows.append(
            {
                "sha": sha,
                "date": _date(fix.commit.committed_at),
                "subject": fix.commit.subject,
                "found_by": sorted(fix.found_by, key=_STRONGEST_FIRST.index),
                **without_empty(cves=fix.cve_ids),
                **_listed("files", files[sha]),
                **_listed("functions", names),
            }
        )
    return rows


def lead_rows(view: View, fixes: Collection[Fix], least_severity: str | None) -> list[Json]:
    """List the files at the ref that were fixed before, the most often fixed first."""
    if least_severity:
        wanted = SEVERITIES[SEVERITIES.index(least_severity) :]
        fixes = [fix for fix in fixes if _worst_severity(view, fix.cve_ids) in wanted]
    commits = [fix.commit for fix in fixes]
    files, functions = view.project.changes.files(commits), view.project.changes.functions(commits)
    paths_now = _paths_now({path for commit in commits for path in files[commit.sha]}, view.files)
    by_path: defaultdict[str, list[tuple[Fix, list[str]]]] = defaultdict(list)
    for fix in ranked(fixes):
        for path in files[fix.commit.sha]:
            if path in paths_now:
                by_path[paths_now[path]].append((fix, functions[fix.commit.sha].get(path, [])))
    words = view.project.changes.words_in(view.files[path] for path in by_path)
    leads = [_lead(view, path, touches, words[view.files[path]]) for path, touches in by_path.items()]
    return sorted(leads, key=lambda lead: (-lead["fix_count"], lead["file"]))


def _lead(view: View, path: str, touches: list[tuple[Fix, list[str]]], words: Collection[str]) -> Json:
    # The commits of one pull request and its merge are one fix.
    merged: dict[str, dict[str, None]] = {}
    for fix, names in touches:
        sha = view.pull_request_merges.get(fix.commit.sha, fix.commit.sha)
        merged.setdefault(sha, {}).update(dict.fromkeys(names))
    counts = Counter(name for names in merged.values() for name in names)
    cve_ids = unique(cve_id for fix, _ in touches for cve_id in fix.cve_ids)
    cwes = (cwe for cve_id in cve_ids for cwe in view.cves[cve_id].records["cve"].links.get("weakness", []))
    return {
        "file": path,
        "fix_count": len(merged),
        **_listed("functions", [name for name, _ in counts.most_common() if name in words]),
        **_listed("commits", [fix.commit.sha[:12] for fix, _ in touches]),
        **without_empty(severity=_worst_severity(view, cve_ids), cwes=unique(cwes)),
        **(_listed("cves", cve_ids) if cve_ids else {}),
    }


def _paths_now(paths: Collection[str], files: Collection[str]) -> dict[str, str]:
    """Map each old path to the file at the ref. A file may have moved into or out of a parent directory."""
    by_name = defaultdict(list)
    for file in files:
        by_name[file.rpartition("/")[2]].append(f"/{file}")
    paths_now = {}
    for path in paths:
        same_name = by_name.get(path.rpartition("/")[2], [])
        moved = [file[1:] for file in same_name if file.endswith(f"/{path}") or path.endswith(file)]
        if path in files or len(moved) == 1:
            paths_now[path] = path if path in files else moved[0]
    return paths_now


def _date(timestamp: int) -> str | None:
    """Return a commit's date, or `None` if a wrong clock gave it one that no calendar has."""
    try:
        return f"{datetime.fromtimestamp(timestamp, UTC):%Y-%m-%d}"
    except (ValueError, OverflowError, OSError):
        return None


def _listed(key: str, items: list[str]) -> Json:
    omitted = len(items) - _MAX_LISTED
    return {key: items[:_MAX_LISTED], **({f"{key}_omitted": omitted} if omitted > 0 else {})}


def _severity(record: Record) -> str | None:
    severity = record.details.get("cvss", {}).get("severity", "").lower()
    return severity if severity in SEVERITIES else None


def _worst_severity(view: View, cve_ids: Iterable[str]) -> str | None:
    severities = filter(None, (_severity(view.cves[cve_id].records["cve"]) for cve_id in cve_ids))
    return max(severities, key=SEVERITIES.index, default=None)
