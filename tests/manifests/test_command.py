"""`preflight --manifest` as its users call it."""

import json
import resource
from functools import partial
from xml.etree import ElementTree

import pytest

from netdiag.commands.manifests.kubectl_apply import submission_in
from netdiag.core.errors import BadInput
from tests.manifests.cases import CASES, as_yaml, elastic, job, service, sh
from tests.manifests.checking import check, troubles

GOOD, BAD = CASES["job-c10d"], CASES["endpoint-misspelt"]
LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))
# It lists what it is given, and has the objects in cluster.json.
KUBECTL = """#!/bin/sh
case "$*" in
*"config view"*) printf ml ;;
*"get services"*) echo "$*" > asked; cat cluster.json ;;
*" get "*) echo '{"items": []}' ;;
*) echo "applied $*"; case "$*" in *" -") cat ;; esac ;;
esac
"""


def test_the_first_line_is_the_answer(netdiag, tmp_path):
    (tmp_path / "good.yaml").write_text(GOOD.text)
    good = netdiag("preflight", "--manifest", "good.yaml")
    bad = netdiag("preflight", "--manifest", "-", input=BAD.text)

    assert good.stdout == "preflight checked only the manifest, and found no fault in Job/bert.\n"
    assert bad.stdout.startswith("preflight checked only the manifest, and found 1 error: the job")
    assert (good.returncode, bad.returncode) == (0, 1)


def test_a_folder_of_variants_as_json_junit_and_annotations(netdiag, tmp_path):
    (folder := tmp_path / "a,b").mkdir()
    names = ("job-c10d", "no-shell", "long-name", "waits-for-own-name")
    for name in names:
        (folder / f"{name}.yaml").write_text(CASES[name].text)
    meshed = CASES["set-ordered"].text.replace(
        "      labels:\n", "      labels:\n        istio.io/rev: a\n"
    )
    (folder / "mesh.yml").write_text(meshed)
    done = netdiag("preflight", "--manifest=a,b", "--json", "--github", "--junit=out.xml")
    findings = {finding["id"]: finding for finding in json.loads(done.stdout)["findings"]}

    assert set(findings) == {
        "variable-not-set",
        "name-too-long",
        "pods-wait-for-each-other",
        "sidecar-captures-traffic",
    }
    unset = findings["variable-not-set"]
    assert (unset["file"], unset["line"]) == ("a,b/no-shell.yaml", 29)
    assert (
        "::error file=a%2Cb/no-shell.yaml,line=29,title=netdiag variable-not-set::" in done.stderr
    )
    assert len(ElementTree.parse(tmp_path / "out.xml").findall("*/*/failure")) == 3


def test_several_files_are_one_manifest(netdiag, tmp_path):
    for name, document in zip("ab", GOOD.documents, strict=True):
        (tmp_path / name).write_text(as_yaml([document]))

    assert netdiag("preflight", "--strict", "--manifest", "a", "b").returncode == 0
    assert netdiag("preflight", "--manifest", "a", "b", "--strict").returncode == 0
    assert netdiag("preflight", "--manifest", "b", "--strict").returncode == 1


def test_an_ignored_finding_is_counted(netdiag):
    done = netdiag("preflight", "--manifest=-", "--ignore=pod-name-unknown", input=BAD.text)

    assert (done.returncode, "--ignore left out 1 finding." in done.stdout) == (0, True)


def test_kubectl_never_gets_half_of_its_input(netdiag, tmp_path):
    (tmp_path / "kubectl").write_text(KUBECTL)
    (tmp_path / "kubectl").chmod(0o755)
    full_disk = partial(resource.setrlimit, resource.RLIMIT_FSIZE, (100, 100))
    command = ["./kubectl", "apply", "-f", "-"]
    done = netdiag(
        "preflight",
        "--",
        *command,
        input=GOOD.text,
        preexec_fn=full_disk,
        env={"PYTHONDONTWRITEBYTECODE": "1"},
    )

    assert (done.returncode, done.stdout) == (2, "")
    assert "Cannot keep standard input" in done.stderr


def test_a_flag_about_hosts_is_refused(netdiag):
    done = netdiag("preflight", "--manifest=x", "--mesh")

    assert (done.returncode, done.stderr) == (2, "netdiag: --manifest cannot go with --mesh.\n")


@pytest.mark.parametrize(
    ("text", "services", "file", "is_applied"),
    [
        (GOOD.text, [], "job.yaml", True),
        (GOOD.text, [], "-", True),
        (BAD.text, [], "job.yaml", False),
        (CASES["no-service"].text, [service()], "job.yaml", True),
        (CASES["no-service"].text, [], "job.yaml", False),
        ("a: [", [], "-", True),
    ],
    ids=["good", "piped", "bad", "service-in-cluster", "service-nowhere", "broken"],
)
def test_in_front_of_kubectl(netdiag, tmp_path, text, services, file, is_applied):
    (tmp_path / "kubectl").write_text(KUBECTL)
    (tmp_path / "kubectl").chmod(0o755)
    listing = {"apiVersion": "v1", "kind": "List", "items": services}
    (tmp_path / "cluster.json").write_text(json.dumps(listing))
    (tmp_path / "job.yaml").write_text(text)
    done = netdiag(
        "preflight", "--", "./kubectl", "--context", "c", "apply", "-f", file, input=text
    )

    applied = f"applied --context c apply -f {file}\n" + (text if file == "-" else "")
    assert (done.returncode, done.stdout) == ((0, applied) if is_applied else (1, "")), done.stderr
    if "kind" in text:
        assert (tmp_path / "asked").read_text().startswith("--context=c --namespace=ml get")


@pytest.mark.parametrize(
    ("line", "paths", "obstacle"),
    [
        ("apply -f a -fb -f=c --filename d,e", "abcde", ""),
        ("-n apply create --dry-run -Rf a", "a", ""),
        ("apply -k a", "", "kubectl renders it"),
        ("apply -f a -l x=y", "a", "with --selector"),
        ("apply -f /dev/stdin", ["/dev/stdin"], "/dev/stdin can be read only once"),
        ("apply -f https://example.org/a", ["https://example.org/a"], "netdiag fetches no URL"),
        ("delete -f a", None, ""),
        ("create job a --image=b", None, ""),
        ("apply view-last-applied -f a", None, ""),
    ],
)
def test_kubectls_flags(line, paths, obstacle):
    submission = submission_in(["kubectl", *line.split()])

    assert (submission and submission.paths) == (paths if paths is None else list(paths))
    if submission:
        assert (submission.obstacle.startswith(obstacle), bool(submission.obstacle)) == (
            True,
            bool(obstacle),
        )


@pytest.mark.parametrize(
    "saved",
    [
        "\ufeff" + BAD.text.replace("\n", "\r\n"),
        "---\n# a comment\n---\n" + BAD.text + "\n---\nreplicas: 2\n",
        json.dumps({"apiVersion": "v1", "kind": "List", "items": BAD.documents}, indent="\t"),
        "".join(map(json.dumps, BAD.documents)),
        BAD.text.replace("completions: 2", "completions: &n 2").replace("ism: 2", "ism: *n"),
    ],
    ids=["windows", "other-documents", "list", "json-stream", "alias"],
)
def test_files_as_people_save_them(tmp_path, saved):
    assert troubles(check(tmp_path, saved)) == [BAD.finding]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("a: 1\nb: [\nc: 2\n", r"job.yaml:4, which is not valid YAML: .* from line 2"),
        ("a:\n\tb: 1\n", "job.yaml:2, .* indented with a tab"),
        (GOOD.text.replace("ism: 2", "ism: {{ .Values.n }}"), "job.yaml:18 is an unrendered"),
        ("{{- if .Values.on }}\n" + GOOD.text, "job.yaml:1 is an unrendered template"),
        (GOOD.text.replace("nnodes=2", "nnodes={{ n }}"), "job.yaml:28 is an unrendered"),
        (GOOD.text.replace("ions: 2", "ions: $N"), "unrendered template.*envsubst"),
        (GOOD.text.replace("ions: 2", "ions: two"), "spec.completions of Job/bert must be a whole"),
        (GOOD.text.replace("ions: 2", "ions: 100001"), "the limit is 100,000"),
        (LAUGHS, "more than the limit of 100,000 values"),
        ("[" * 200 + "]" * 200, "deeper than the limit of 100 levels"),
        ("#" * (8 * 1024 * 1024 + 1), "limit of 8 MiB"),
    ],
    ids=lambda value: value[-12:],
)
def test_bad_input_is_refused_with_its_cause(tmp_path, text, words):
    with pytest.raises(BadInput, match=words):
        check(tmp_path, text)


def test_nothing_is_run_and_no_credential_is_shown(netdiag, tmp_path):
    launch = " ".join(elastic("bret-0.bert:1"))
    script = f"X=$(touch ran); touch ran; HF_TOKEN=hunter2hunter2 {launch} --password=hunter2"
    done = netdiag("preflight", "--manifest=-", input=as_yaml([service(), job(sh(script))]))

    assert "[pod-name-unknown]" in done.stdout
    assert "hunter2" not in done.stdout
    assert not (tmp_path / "ran").exists()
