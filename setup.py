"""Lists the packages. pyproject.toml could find those in the source folder, but not add the two beside it."""

from setuptools import find_namespace_packages, setup

BESIDE = ["aptl_mcp_common.configs", "aptl_mcp_common.configs.schema", "aptl_mcp_common.servers"]

setup(packages=[*find_namespace_packages(include=["aptl_mcp_common*"]), *BESIDE])
