"""The conversions that write an argument as one vendor's service takes it."""

from aptl_mcp_common.config.conversions import of_value

from . import addresses, misp, opensearch, wazuh

CONVERSIONS = {
    "misp_first": of_value(misp.with_first_halves),
    "misp_second": of_value(misp.with_second_halves),
    "misp_value1": of_value(misp.value1),
    "misp_title": of_value(misp.title),
    "misp_tags": of_value(misp.tags),
    "address_query": of_value(addresses.address_query),
    "clauses": of_value(opensearch.clauses),
    "field_counts": of_value(opensearch.field_counts),
    "wazuh_clauses": of_value(wazuh.clauses),
    "wazuh_field": of_value(wazuh.counted_field),
    "wazuh_script": of_value(wazuh.counting_script),
    "wazuh_without": of_value(wazuh.uncounted),
    "direction": of_value(opensearch.direction),
    "signature_id": of_value(opensearch.signature_id),
}
