from aptl_mcp_common import load_config
from aptl_mcp_common.blocks import BLOCK_KINDS, kinds_in
from aptl_mcp_common.config.models import Config
from support.agent import config_with

BLOCKS = {
    "containers": {"box": {"container_ip": "box.invalid", "ssh_user": "me"}},
    "api": {"baseUrl": "https://siem.invalid"},
    "knowledge": {"store": "lab.db"},
    "registry": {},
}


def test_the_table_and_the_model_list_the_same_kinds():
    assert [kind.key for kind in BLOCK_KINDS] == Config.tool_block_keys()


def test_each_kind_yields_tools_and_a_check_of_its_own_block():
    for key, block in BLOCKS.items():
        config = load_config(config_with(**{key: block}))

        (kind,) = kinds_in(config)

        assert kind.toolset(config).tools
        assert [check.block.partition(".")[0] for check in kind.checks(config)] == [key]
