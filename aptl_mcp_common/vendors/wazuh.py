"""What a config may name for Wazuh."""

from ..features.soc.wazuh import create_detection_rule, create_rule, test_log, validate_configuration

__all__ = ["create_detection_rule", "create_rule", "test_log", "validate_configuration"]
