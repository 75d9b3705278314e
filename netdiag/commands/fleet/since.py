"""Add to a survey what has changed since an earlier one, for `fleet --since`."""

import os

from netdiag.checks.nodes.link_history import SINCE_IDS, check_since
from netdiag.commands.fleet.run import Survey
from netdiag.commands.fleet.saved import FILE, read_survey
from netdiag.core.errors import BadInput
from netdiag.core.findings import NotRun
from netdiag.engine.resolution.ranges import named

COMPARISON = "the comparison with the earlier run"
FIRST_RUN = NotRun(COMPARISON, "there is none yet, so run this command again in a minute or later")


def read_earlier(folder: str, saved_to: str | None) -> Survey | None:
    """None for the first of several runs that each replace the last one's folder."""
    is_same = saved_to is not None and os.path.realpath(saved_to) == os.path.realpath(folder)
    if is_same and not os.path.exists(os.path.join(folder, FILE)):
        return None
    return read_survey(folder)


def refuse_wrong_order(earlier: Survey | None, saved: Survey) -> None:
    if earlier and earlier.time > saved.time > 0:
        raise BadInput("The run of --since is later than that of --from. Swap the two folders.")


def compared_with(earlier: Survey | None, survey: Survey) -> Survey:
    # A saved survey may hold a comparison with another run.
    blames = [blame for blame in survey.blames if blame.finding.id not in SINCE_IDS]
    not_run = [gap for gap in survey.not_run if not gap.check.startswith(COMPARISON)]
    if earlier is None:
        not_run.append(FIRST_RUN)
        return survey._replace(not_run=tuple(not_run))
    blames += check_since(earlier.links, survey.links)
    known_hosts = {host.host for host in earlier.links}
    new_hosts = [host.host for host in survey.links if host.host not in known_hosts]
    if len(new_hosts) == len(survey.links):
        reason = "the two runs have not read the links of the same hosts"
        not_run.append(NotRun(COMPARISON, reason, needed=True))
    elif new_hosts:
        reason = "that run has not read their links"
        not_run.append(NotRun(f"{COMPARISON} for {named(new_hosts)}", reason))
    return survey._replace(blames=tuple(blames), not_run=tuple(not_run))
