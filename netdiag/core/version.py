"""The release, which preflight's nodes compare."""

VERSION = "0.2.0"
