"""A fair snapshot: the store as it would be had one product's open flaws never been written down."""
