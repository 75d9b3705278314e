import json
import subprocess

import pytest

from tests.checks.scenarios import SCENARIOS
from tests.lab.worlds import build


@pytest.mark.parametrize("name", SCENARIOS)
def test_scenario(lab, name):
    scenario = SCENARIOS[name]
    host = build(lab, scenario.world)
    report = host.report(*scenario.command.split())
    shown = json.dumps(report, indent=1)

    assert report.alarms == scenario.alarms, shown
    assert all(report.severities.get(id_) == "info" for id_ in scenario.notes), shown
    assert ("trace-disagrees" in report.severities) == ("trace-disagrees" in scenario.notes), shown
    assert report.exit_code == ("error" in scenario.alarms.values())
    for words in scenario.says:
        assert words in shown
    for finding in report["findings"]:
        assert finding["evidence"]
        assert finding["fix"].startswith("# ")
        subprocess.run(["sh", "-n"], input=finding["fix"], text=True, check=True)

    if scenario.cured:
        for id_ in scenario.alarms:
            host.sh(report.finding(id_)["fix"])
        assert host.report(*scenario.command.split()).alarms == {}, shown
