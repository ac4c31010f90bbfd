"""Keeps secrets out of replies, errors, logs and the record.

- `secrets` redacts known values, such as a config's passwords.
- `names` holds the one rule for which names mark a credential.
- `arguments` redacts what a caller sent, by value and by name.
- `commands` finds the credentials inside a text. It has `words` split the text as a shell would, and asks
  `named` for the values after a name, `logins` for the passwords of programs, and `urls` for those of URLs.
- `fields` removes the keys that a config's `hide` lists from a service's reply.
"""
