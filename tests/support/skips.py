"""A pytest plugin for tests that cannot run: the `root` marker, a summary of skips, and `--fail-on-skip`."""

import os
from collections import Counter

import pytest


def pytest_addoption(parser):
    parser.addoption("--fail-on-skip", action="store_true", help="fail the run if any test is skipped")


def pytest_configure(config):
    config.addinivalue_line("markers", "root: the test needs root, and skips for any other user")


def pytest_runtest_setup(item):
    if item.get_closest_marker("root") and os.geteuid() != 0:
        pytest.skip("they need root: `sudo .tox/shared/bin/pytest -m root` runs them")


def pytest_terminal_summary(terminalreporter):
    """Print one line for each reason, where pytest would print one for each place in the code."""
    reasons = Counter(report.longrepr[2].removeprefix("Skipped: ") for report in _skipped(terminalreporter))
    if reasons:
        terminalreporter.section("skipped tests, and how to run them", yellow=True)
    for reason, count in reasons.most_common():
        terminalreporter.line(f"{count:4}  {reason}")
    if reasons and terminalreporter.config.getoption("fail_on_skip"):
        terminalreporter.line("The run fails, because --fail-on-skip is set.", red=True)


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if session.config.getoption("fail_on_skip") and reporter and _skipped(reporter):
        session.exitstatus = session.exitstatus or pytest.ExitCode.TESTS_FAILED


def _skipped(reporter):
    return reporter.stats.get("skipped", [])
