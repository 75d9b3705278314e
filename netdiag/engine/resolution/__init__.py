"""The engine: what a name resolves to, whether it is this host, and what to announce."""
