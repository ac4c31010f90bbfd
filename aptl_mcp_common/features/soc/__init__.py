"""What is particular to one vendor's service: conversions, known faults, and tools of several requests."""

EXTENSIONS = {
    "conversion": {
        "address_query": "conversions.opensearch:address_query",
        "clauses": "conversions.opensearch:clauses",
        "direction": "conversions.opensearch:direction",
        "field_counts": "conversions.opensearch:field_counts",
        "misp_first": "conversions.misp:with_first_halves",
        "misp_second": "conversions.misp:with_second_halves",
        "misp_tags": "conversions.misp:tags",
        "misp_title": "conversions.misp:title",
        "misp_value1": "conversions.misp:value1",
        "pad3": "conversions.ids:pad3",
        "plain_address": "conversions.opensearch:plain_address",
        "signature_id": "conversions.ids:signature_id",
        "tilde": "conversions.ids:tilde",
        "wazuh_clauses": "conversions.wazuh:OF_4.clauses",
        "wazuh_field": "conversions.wazuh:OF_4.counted_field",
        "wazuh_script": "conversions.wazuh:OF_4.counting_script",
        "wazuh_without": "conversions.wazuh:OF_4.uncounted",
        "wazuh5_clauses": "conversions.wazuh:OF_5.clauses",
        "wazuh5_field": "conversions.wazuh:OF_5.counted_field",
        "wazuh5_script": "conversions.wazuh:OF_5.counting_script",
        "wazuh5_without": "conversions.wazuh:OF_5.uncounted",
        "wazuh5_levels": "conversions.wazuh:levels_from",
        "wazuh5_rule": "conversions.wazuh:rule_uuid",
    },
    "jmespath_function": {
        "bucket_value": "rows:bucket_value",
        "parse_json": "rows:parse_json",
        "rows": "rows:rows",
    },
    "vocabulary": {"wazuh": "vocabulary:WazuhVocabulary.of"},
    # Each of these four hooks is used only for a response, or a request, that has the key.
    "failure": {
        "success": "faults:shuffle_failure",
        "saved": "faults:misp_failure",
        "error": "faults:manager_failure",
    },
    "gaps": {
        "Attribute": "faults:misp_gaps",
        **dict.fromkeys(["hits", "_shards", "responses"], "faults:gaps_in_search"),
        "error": "faults:manager_gaps",
    },
    "advice": {"title": "faults:manager_advice"},
    "second_try": {"expand_wildcards": "faults:without_closed"},
}
