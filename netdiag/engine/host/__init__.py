"""The one interface to the machine (`System`), and parsers for the resolver's files.

Values here and in `resolution` are named tuples: importing `dataclasses` and building the
classes would double what `netdiag.is_this_host` adds to Python's start-up.
"""
