import re
import subprocess

import pytest

from netdiag.checks.catalog import all_kinds
from netdiag.core import fixes
from netdiag.integrations.frameworks.catalog import all_frameworks
from tests import findings_seen
from tests.lab.network import ROOT


@pytest.mark.last
def test_every_finding_has_a_test_that_produced_it():
    seen = {path.name for path in findings_seen.folder().iterdir()}
    assert [id_ for id_ in all_kinds() if id_ not in seen] == []


def test_ids_are_kebab_case_and_defined_once_and_their_causes_exist():
    source = "".join(path.read_text() for path in (ROOT / "netdiag").rglob("*.py"))
    defined = re.findall(r'= FindingKind\(\s+"([a-z0-9]+(?:-[a-z0-9]+)*)"', source)
    causes = {cause for kind in all_kinds().values() for cause in kind.caused_by}
    causes |= {id_ for one in all_frameworks().values() for id_ in one.explains_better}

    assert sorted(defined) == list(all_kinds())
    assert causes <= set(defined)


def test_outside_text_stays_text_in_a_fix(tmp_path):
    hostile = "a'; touch x; $(touch x) `touch x` / & \\1"
    (tmp_path / "file").write_text("one\ntwo\nthree")
    script = fixes.fix(
        fixes.step(
            f"advice\ntouch x {hostile}", fixes.replace_lines("file", [(1, hostile), (2, None)])
        ),
        fixes.alternative("never run", "touch x\ntouch x"),
        fixes.append_line("file", hostile),
        fixes.export("VALUE", hostile) + '; echo "$VALUE" | grep -q touch',
    )
    subprocess.run(["sh", "-ec", script], cwd=tmp_path, check=True)

    assert (tmp_path / "file").read_text().split("\n") == [
        hostile,
        "#two",
        "three",
        "",
        hostile,
        "",
    ]
    assert not (tmp_path / "x").exists()
