"""Snapshots, which hide the CVEs that may affect one version of one product, as if never published."""
