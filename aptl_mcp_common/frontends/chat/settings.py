"""The chat service's settings, which come from variables."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, SecretStr, ValidationError, field_validator

from ...config.api import BaseUrl
from ...errors import CAFileError, ConfigError
from ...http.tls import TLSPolicy

KEY_VARIABLE = "AGENT_API_KEY"
_EXAMPLES = {
    "LLM_BASE_URL": "the provider's address, such as http://127.0.0.1:11434/v1. There is no default, "
    "because the lab's data is sent there",
    "LLM_MODEL": "the provider's name for the model",
}


class ChatSettings(BaseModel):
    """The provider, the limits of a chat, and the remote MCP server if there is one.

    Each field is read from the variable that has its name in capitals.
    """

    model_config = ConfigDict(frozen=True, alias_generator=str.upper, hide_input_in_errors=True)

    llm_base_url: BaseUrl
    llm_model: str
    llm_api_key: SecretStr | None = None
    llm_ca_cert: Path | None = None
    agent_model_id: str = "vulnerability-agent"
    max_tool_rounds: Annotated[int, Field(ge=1, le=100)] = 8
    request_timeout_ms: Annotated[int, Field(ge=1, le=3_600_000)] = 60_000
    mcp_url: BaseUrl | None = None
    mcp_server_token: SecretStr | None = None
    mcp_ca_cert: Path | None = None

    @classmethod
    def read(cls, variables: Mapping[str, str]) -> Self:
        """Build the settings, or raise `ConfigError` naming each variable that is missing or wrong."""
        try:
            return cls.model_validate({name: value.strip() for name, value in variables.items()})
        except ValidationError as error:
            problems = [
                f"Set {name} to {_EXAMPLES[name]}."
                if problem["type"] == "missing"
                else f"{name}: {problem['msg'].removeprefix('Value error, ')}."
                for problem in error.errors()
                for name in [str(problem["loc"][0])]
            ]
            raise ConfigError("\n".join(problems)) from None

    @property
    def secrets(self) -> list[str]:
        return [secret.get_secret_value() for secret in (self.llm_api_key, self.mcp_server_token) if secret]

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


def bearer_header(secret: SecretStr | None) -> dict[str, str]:
    """Return the header that sends a key, or no header for a service that needs none."""
    return {"authorization": f"Bearer {secret.get_secret_value()}"} if secret else {}
