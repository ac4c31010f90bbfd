"""The SSH transport: logins, host keys, the connection pool and SFTP.

asyncssh is slow to import, and listing tools does not need it. So `login` and `target` do not import it,
and the other modules are imported only when a transport is made.
"""
