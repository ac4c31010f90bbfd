"""An offline, searchable store of CVE, KEV, CWE, CAPEC, ATT&CK and ASVS, and the tools that read it."""
