"""The help of `kubectl netdiag` shows what its user types."""

import pytest

from netdiag.cli.plugin import run_plugin


@pytest.mark.parametrize("command", [[], ["why"], ["fleet"], ["explain"]])
def test_the_plugin_calls_itself_kubectl_netdiag(capsys, command):
    with pytest.raises(SystemExit, match="0"):
        run_plugin([*command, "--help"])
    text = capsys.readouterr().out

    assert text.startswith(" ".join(["Usage: kubectl netdiag", *command, "[OPTIONS]"]))
    assert f"Example: kubectl netdiag {(command or ['why'])[0]} bert -n ml" in text
    assert "PID" not in text
