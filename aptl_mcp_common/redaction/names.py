"""The one rule for which names mark a credential, in a config, a header or a call's arguments."""

import re

CREDENTIAL_WORDS = (
    r"passw(?:or)?d|passphrase|secret|token|credentials?|cookie|authorization"
    r"|(?:api|app|application|auth|access|client|encryption|license|private|secret|signing|subscription)"
    r"[_-]?key|x-[a-z-]{1,40}-key"
)
"""A regular expression for the words that mark a credential wherever they stand in a name."""

# These short words also occur inside ordinary ones, such as "passed", "author" and "keys".
_SHORT_WORDS = r"(?<![a-z])(?:pass|pwd|auth|jwt)(?![a-z])|auth$|^key$|^x-.*-key$"
_CREDENTIAL = re.compile(f"{CREDENTIAL_WORDS}|{_SHORT_WORDS}")
# A name such as `token_type` describes a credential, and its value is an ordinary word.
_DESCRIPTION = re.compile(r"(?:type|method|mode|scheme|policy|format|length|count|limit|enabled|required)$")
_KEY = re.compile(r"[a-z0-9][_.-]key(?:[_-]?\d+)?\]?$", re.IGNORECASE)
_OTHER_KEY = re.compile(
    r"(?<![a-z])(?:sort|primary|foreign|unique|partition|hash|range|row|index|cache|lookup|group|map|object|s3"
    r"|project|issue|config|registry|reg|idempotency|pub|public|host|recv|next|start|end|hot)[_.-]key",
    re.IGNORECASE,
)


def is_credential_name(name: str) -> bool:
    """Tell whether a header, parameter or JSON key of this name holds a credential."""
    name = name.lower()
    return bool(_CREDENTIAL.search(name)) and not _DESCRIPTION.search(name)


def is_key_name(name: str) -> bool:
    """Tell whether a name such as `MISP_KEY` is that of a service's key, rather than of a key to sort by."""
    return bool(_KEY.search(name)) and not _OTHER_KEY.search(name)
