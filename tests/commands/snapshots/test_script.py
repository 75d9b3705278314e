"""The script of `snapshot --script` shows all that a framework's prediction reads."""

import pytest

from netdiag.commands.one_host.frameworks import for_this_host
from netdiag.commands.snapshots.pasted_system import PastedSystem
from netdiag.commands.snapshots.script import script_for
from netdiag.commands.snapshots.transcript import parse_transcript
from netdiag.core.findings import CheckResults
from netdiag.engine.host.answers import Unknown
from netdiag.facts.spec import JobSpec
from netdiag.integrations.frameworks.catalog import all_frameworks
from tests.integrations.frameworks.worlds import SECOND, WORLDS, build, predictions

# Each row changes at least one prediction on the host with two NICs and no default route.
SETTINGS = {
    "addresses": {"VLLM_HOST_IP": SECOND, "SGLANG_HOST_IP": SECOND, "PET_LOCAL_ADDR": SECOND},
    "interfaces": {
        "GLOO_SOCKET_IFNAME": "eth1",
        "NCCL_SOCKET_IFNAME": "eth0",
        "SGLANG_LOCAL_IP_NIC": "eth1",
        "OMPI_MCA_btl_tcp_if_include": "eth0",
    },
    "others": {
        "HOST_IP": SECOND,
        "NCCL_COMM_ID": "10.0.0.2:5000",
        "OMPI_MCA_btl_tcp_if_exclude": "lo,eth1",
        "PET_MASTER_ADDR": "n2",
        "PET_MASTER_PORT": "7000",
    },
    "a file of NCCL's": {"NCCL_CONF_FILE": "settings"},
}


def transcript_of(host, env=None):
    (host.folder / "transcript").write_text(host.run("sh", "-c", script_for([]), env=env).out)
    return "--from", "transcript"


def outcomes(found):
    return {name: (one["address"], one["rule"], one["usable"]) for name, one in found.items()}


@pytest.mark.parametrize("name", WORLDS)
def test_a_transcript_predicts_what_the_live_host_does(lab, name):
    host, _ = build(lab, name)
    live, pasted = outcomes(predictions(host)), outcomes(predictions(host, *transcript_of(host)))
    if name == "a policy rule":  # A transcript shows no rules, so its routes are unknown.
        live |= dict.fromkeys(["xgboost", "dask", "ray", "vllm", "sglang"], (None, "", None))

    assert pasted == live


@pytest.mark.parametrize("name", SETTINGS)
def test_with_the_frameworks_own_settings(lab, name):
    host, _ = build(lab, "two NICs")
    (host.folder / "settings").write_text("NCCL_SOCKET_IFNAME=eth0\n")
    live = outcomes(predictions(host, env=SETTINGS[name]))

    assert live != outcomes(predictions(host))
    assert outcomes(predictions(host, *transcript_of(host, SETTINGS[name]))) == live


def test_a_host_that_vllms_variable_has_mended_gets_no_error(lab):
    host, _ = build(lab, "no default route")
    broken = host.report("whoami", "--for=vllm", *transcript_of(host))
    mended = host.report("whoami", "--for=vllm", *transcript_of(host, {"VLLM_HOST_IP": "10.0.0.1"}))

    assert (list(broken.alarms.values()), mended.alarms) == (["error"], {})


def test_every_variable_that_a_prediction_reads_is_declared(lab):
    host, _ = build(lab, "two NICs")
    missing = set()
    for env in ({}, *SETTINGS.values()):
        system = PastedSystem(parse_transcript(host.run("sh", "-c", script_for([]), env=env).out))
        for_this_host(system, CheckResults(), JobSpec(tuple(all_frameworks())))
        for (kind, *asked), answer in system.answers.items():
            if kind in ("variable", "directory") and isinstance(answer, Unknown):
                missing.update(asked)

    assert missing == set()


def test_a_variable_that_the_script_did_not_look_for_is_unknown():
    system = PastedSystem(parse_transcript("$ env | grep -E '^(A|B_[A-Za-z0-9_]*)='\nB_1=x\n"))

    assert [system.variable(name) for name in ("A", "B_1", "B_2")] == [None, "x", None]
    assert isinstance(system.variable("C"), Unknown)
