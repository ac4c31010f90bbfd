"""The errors of the library, as one tree. The fields of each are in brackets.

AptlError
├── ConfigError                  The operator must fix something before a server or command can run.
│   ├── UnusableFileError        A config or another file has faults. [problems]
│   └── UnusableToolsError       A server cannot offer some of its tools. [problems]
├── ToolError                    One call failed, and the agent is told why. [details]
│   ├── CAFileError              The file at `ca_cert_path` cannot be used. [reason]
│   ├── ResponseTooLargeError    A service's response is over the size limit. [request, limit]
│   └── NoFileAccessError        A target's files cannot be reached through its shell.
├── RequestRefusedError          The HTTP server refuses a request. [status, reason, headers]
└── StepFailedError              A step of `aptl-mcp doctor` failed. [step, config_key]

A message is for people and agents to read. Code that needs a fact reads a field, never the message.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches


@dataclass(frozen=True)
class Problem:
    """One fault in a file, and where it is."""

    file: str
    """The file's path, or another name for the source, such as a server's name."""
    message: str
    key: str | None = None
    """The dotted path of the key that is at fault, such as `api.baseUrl`."""
    line: int | None = None

    def __str__(self) -> str:
        line = f", line {self.line}" if self.line else ""
        key = f": {self.key}" if self.key else ""
        return f"{self.file}{line}{key}: {self.message}"


class AptlError(Exception):
    """The base class of the library's errors.

    It does not redact its message. Code that quotes outside text in one must `redact` that text first.
    """

    def __init__(self, message: str) -> None:
        super().__init__(message)


class ConfigError(AptlError):
    """A config, an option or a file that the operator supplied cannot be used."""


class UnusableFileError(ConfigError):
    """A file has one or more faults. The message has a line for each of `problems`."""

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = list(problems)
        super().__init__("\n".join(map(str, self.problems)))


class UnusableToolsError(ConfigError):
    """A valid config yields tools that cannot be offered, such as two with one name.

    The `file` of each of `problems` is the name of its server.
    """

    def __init__(self, problems: Iterable[Problem]) -> None:
        self.problems = list(problems)
        super().__init__("\n".join(map(str, self.problems)))


class ToolError(AptlError):
    """A tool call failed. The keys of `details` are added to the reply, beside `success` and `error`."""

    def __init__(self, message: str, /, **details: object) -> None:
        super().__init__(message)
        self.details = details


class CAFileError(ToolError):
    """The file at `ca_cert_path` cannot be read, or holds no certificate."""

    def __init__(self, reason: str) -> None:
        super().__init__(f"ca_cert_path: {reason}")
        self.reason = reason


class ResponseTooLargeError(ToolError):
    """The response to `request`, which is a method and a URL, has more than `limit` bytes."""

    def __init__(self, message: str, /, *, request: str, limit: int, status: int) -> None:
        super().__init__(message, status=status)
        self.request = request
        self.limit = limit


class NoFileAccessError(ToolError):
    """A target's files cannot be reached through its shell."""


class RequestRefusedError(AptlError):
    """An HTTP request is refused. The client gets `status`, `reason` and `headers`."""

    def __init__(self, status: int, reason: str, headers: Mapping[str, str] | None = None) -> None:
        super().__init__(reason)
        self.status = status
        self.reason = reason
        self.headers = headers


class StepFailedError(AptlError):
    """A step of `aptl-mcp doctor` failed. The later steps depend on it, so they are not tried."""

    def __init__(self, step: str, message: str, config_key: str | None) -> None:
        super().__init__(message)
        self.step = step
        self.config_key = config_key


def suggestion(wrong: str, choices: Iterable[str]) -> str:
    """Return " Did you mean ...?" with the choice that is closest to `wrong`, or "" if none is close."""
    nearest = get_close_matches(wrong[:100], list(choices), n=1)
    return f" Did you mean {nearest[0]}?" if nearest else ""
