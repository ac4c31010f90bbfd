"""The chat service's settings, which come from variables."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Self
from urllib.parse import parse_qsl, quote, urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    ConfigDict,
    Field,
    SecretStr,
    TypeAdapter,
    ValidationError,
    field_validator,
)

from aptl_mcp_common.config.api import BaseUrl
from aptl_mcp_common.config.credentials import require_safe_to_send
from aptl_mcp_common.errors import CAFileError, ConfigError
from aptl_mcp_common.http.tls import TLSPolicy

KEY_VARIABLE = "AGENT_API_KEY"
_EXAMPLES = {
    "LLM_BASE_URL": "the provider's address, such as http://127.0.0.1:11434/v1. There is no default, "
    "because the lab's data is sent there",
    "LLM_MODEL": "the provider's name for the model",
}


def _with_query(url: str) -> str:
    address, _, query = url.partition("#")[0].partition("?")
    try:
        address = TypeAdapter(BaseUrl).validate_python(address)
    except ValidationError as error:
        raise ValueError(error.errors()[0]["msg"].removeprefix("Value error, ")) from None
    return f"{address}?{quote(query, safe='%&=+/:,;@')}" if query else address


_UrlWithQuery = Annotated[str, AfterValidator(_with_query)]


class ChatSettings(BaseModel):
    """The provider, the limits of a chat, and the remote MCP server if there is one.

    Each field is read from the variable that has its name in capitals.
    """

    model_config = ConfigDict(frozen=True, alias_generator=str.upper, hide_input_in_errors=True)

    llm_base_url: _UrlWithQuery
    llm_model: str
    llm_api_key: SecretStr | None = None
    llm_ca_cert: Path | None = None
    agent_model_id: str = "vulnerability-agent"
    max_tool_rounds: Annotated[int, Field(ge=1, le=100)] = 8
    request_timeout_ms: Annotated[int, Field(ge=1, le=3_600_000)] = 60_000
    mcp_url: _UrlWithQuery | None = None
    mcp_server_token: SecretStr | None = None
    mcp_ca_cert: Path | None = None

    @classmethod
    def read(cls, variables: Mapping[str, str]) -> Self:
        """Build the settings, or raise `ConfigError` naming the variables that cannot be used."""
        try:
            settings = cls.model_validate({name: value.strip() for name, value in variables.items()})
        except ValidationError as error:
            problems = [
                f"Set {name} to {_EXAMPLES[name]}."
                if problem["type"] == "missing"
                else f"{name}: {problem['msg'].removeprefix('Value error, ')}."
                for problem in error.errors()
                for name in [str(problem["loc"][0])]
            ]
            raise ConfigError("\n".join(problems)) from None
        for prefix, url, key in (
            ("LLM", "LLM_BASE_URL", "LLM_API_KEY"),
            ("MCP", "MCP_URL", "MCP_SERVER_TOKEN"),
        ):
            names = {"ca_cert": f"{prefix}_CA_CERT", "protected_network": f"{prefix}_PROTECTED_NETWORK"}
            # A URL with a key in its query is a secret too.
            for secret in (key, url) if _keys_in(variables.get(url, "")) else (key,):
                require_safe_to_send(variables, secret=secret, url=url, **names)
        return settings

    @property
    def secrets(self) -> list[str]:
        """The keys, including any in a URL's query."""
        keys = [secret.get_secret_value() for secret in (self.llm_api_key, self.mcp_server_token) if secret]
        return keys + _keys_in(self.llm_base_url) + _keys_in(self.mcp_url or "")

    @property
    def provider_key_headers(self) -> dict[str, str]:
        """The headers that send `LLM_API_KEY`. Azure wants a key, unlike a JWT, in a header of its own."""
        key = self.llm_api_key.get_secret_value() if self.llm_api_key else ""
        is_azure_key = "api-version" in _query_of(self.llm_base_url) and key and not key.startswith("eyJ")
        return bearer_header(self.llm_api_key) | ({"api-key": key} if is_azure_key else {})

    @field_validator("llm_api_key", "mcp_server_token")
    @classmethod
    def _fits_in_a_header(cls, secret: SecretStr | None) -> SecretStr | None:
        if secret and not all("!" <= character <= "~" for character in secret.get_secret_value()):
            raise ValueError("may hold only ASCII letters, digits and punctuation")
        return secret

    @field_validator("llm_ca_cert", "mcp_ca_cert")
    @classmethod
    def _holds_certificates(cls, file: Path) -> Path:
        try:
            TLSPolicy(True, file, None).context()
        except CAFileError as error:
            raise ValueError(error.reason.rstrip(".")) from None
        return file


def _query_of(url: str) -> dict[str, str]:
    return dict(parse_qsl(urlsplit(url).query))


def _keys_in(url: str) -> list[str]:
    """Return the values in a URL's query that are long enough to be keys, whatever their names."""
    return [value for name, value in _query_of(url).items() if name != "api-version" and len(value) >= 16]


def bearer_header(secret: SecretStr | None) -> dict[str, str]:
    """Return the header that sends a key, or no header for a service that needs none."""
    return {"authorization": f"Bearer {secret.get_secret_value()}"} if secret else {}
