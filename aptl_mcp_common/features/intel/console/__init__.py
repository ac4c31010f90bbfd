"""The Knowledge pages and the flag `--store`, which this feature gives to the console."""
