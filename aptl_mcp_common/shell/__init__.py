"""Commands, persistent shells and files on machines that are reached over SSH."""
