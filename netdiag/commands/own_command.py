"""How preflight's hook starts netdiag, by which `why` also recognises such a process."""

RUN_NETDIAG = "from netdiag.cli.main import main; main()"
