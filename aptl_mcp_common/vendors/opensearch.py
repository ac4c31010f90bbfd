"""What a config may name for OpenSearch."""

from ..features.soc.opensearch import with_fields_checked, with_shards_checked

__all__ = ["with_fields_checked", "with_shards_checked"]
