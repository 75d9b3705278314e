"""Each seeded manifest gets its finding, and none once the printed fix is made."""

import pytest

from tests.manifests.cases import CASES
from tests.manifests.checking import check, troubles
from tests.manifests.fixing import fixed


@pytest.mark.parametrize("name", CASES)
def test_case(tmp_path, name):
    case = CASES[name]
    verdict = check(tmp_path, case.text)

    assert troubles(verdict) == ([case.finding] if case.finding else [])
    if case.finding:
        verdict = check(tmp_path, fixed(case.text, verdict.results.findings[0].fix))
    assert (troubles(verdict), verdict.results.not_run) == ([], ())
    assert verdict.checked


@pytest.mark.parametrize(
    ("name", "text", "field"),
    [
        ("endpoint-misspelt", "bret-0.bert", "spec.template.spec.containers[0].command[3]"),
        ("endpoint-in-variable", "bert-master-0", "spec.template.spec.containers[0].env[0].value"),
        ("endpoint-in-script", "M=bert-master", 'data["run.sh"]'),
        ("selector", "selector:", "spec.selector"),
        ("parallelism", "parallelism: 1", "spec.parallelism"),
        ("too-many-nodes", "--nnodes=3", "spec.template.spec.containers[0].command[1]"),
        ("no-subdomain", "    spec:", "spec.template.spec.subdomain"),
        ("trainjob-nnodes", "--nnodes=3", "spec.trainer.command[1]"),
    ],
)
def test_the_finding_stands_at_the_line_that_is_wrong(tmp_path, name, text, field):
    (place,) = check(tmp_path, CASES[name].text).places.values()

    assert text in CASES[name].text.splitlines()[place.line - 1]
    assert (place.file, place.field) == (str(tmp_path / "job.yaml"), field)
