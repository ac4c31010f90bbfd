"""All that is particular to LilRAE, the lab whose MCP servers ours can stand in for."""

RUN_ID = "APTL_MCP_ADMITTED_RUN_ID"
RUN_STORE = "APTL_MCP_RUN_STORE_BASE"
KALI_HOST = "APTL_MCP_KALI_HOST"
CAPTURE_CONTAINER = "LILRAE_MCP_CAPTURE_CONTAINER"
NO_DOTENV = "APTL_MCP_DISABLE_DOTENV"
REQUIRE_CLOSE = "APTL_MCP_REQUIRE_REMOTE_CLOSE"
LAB_VARIABLES = (RUN_ID, RUN_STORE, KALI_HOST, CAPTURE_CONTAINER, NO_DOTENV, REQUIRE_CLOSE)

EXTENSIONS = {
    "lab": {"lilrae": "recognising:current_lab"},
    "trace_id": {"run": "recognising:given_run"},
    "command": {"lilrae": "command:lilrae"},
    "flags": {"project": "option:add_project_flag"},
}
