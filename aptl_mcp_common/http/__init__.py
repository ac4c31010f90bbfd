"""The HTTP client, with a service's TLS policy, credentials and limits. Only this package imports httpx."""
