"""A project's past security fixes, as of one commit and never later."""
