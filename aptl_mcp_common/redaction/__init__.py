"""Keeps secrets out of replies, errors, logs and the record.

- `secrets` redacts known values, such as a config's passwords.
- `names` holds the one rule for which names mark a credential.
- `arguments` redacts what a caller sent, by value and by name.
- `commands` redacts the credentials inside a text, which `spans` finds. That has `words` split the text as a
  shell would, and asks `named`, `logins` and `urls` for the values after a name, of a program and of a URL.
- `fields` removes the keys that a config's `hide` lists from a service's reply.
"""
