"""These tests download about 2 GB, so they are collected only by `tox -e chat-stack`."""

import os

collect_ignore_glob = [] if os.environ.get("APTL_TEST_CHAT_STACK") else ["test_*.py"]
