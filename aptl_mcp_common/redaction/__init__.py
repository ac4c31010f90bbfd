"""Keeps secrets out of replies, errors, logs and the record.

- `secrets` redacts known values, such as a config's passwords.
- `names` holds the one rule for which names mark a credential.
- `arguments` redacts what a caller sent, by value and by name.
- `commands` finds the credentials inside a text, and `logins` knows where programs take a password.
- `fields` removes the keys that a config's `hide` lists from a service's reply.
"""
