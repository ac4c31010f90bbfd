"""Files on a target, over SFTP or else through its shell, and the folder that transfers use."""
