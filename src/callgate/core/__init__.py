"""The path of a call. Nothing here knows a provider, a protocol or the web."""
