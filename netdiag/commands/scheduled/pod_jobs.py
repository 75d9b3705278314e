"""Diagnose a Kubernetes job, by what the states of its pods call for."""

from netdiag.checks.hangs.judge import HangVerdict
from netdiag.checks.job.verdict import JobVerdict
from netdiag.checks.kubernetes.init_waits import LOOKUP_HAS_FAILED, awaited_names
from netdiag.checks.kubernetes.job_state import by_its_pods, job_of_pods
from netdiag.commands.fleet.targets import pods_as_targets
from netdiag.commands.remote.choice import HostChoice
from netdiag.commands.remote.containers import expanded_command
from netdiag.commands.remote.pods import PodSet
from netdiag.commands.scheduled import pod_verdicts, verdicts
from netdiag.commands.scheduled.job_logs import JobLogs
from netdiag.commands.scheduled.pod_logs import end_of_log, read_pod_logs
from netdiag.commands.scheduled.pod_verdicts import InitWait
from netdiag.commands.scheduled.visit import Visit
from netdiag.core import causes
from netdiag.core.credentials import masked_log_line
from netdiag.core.deadline import Deadline
from netdiag.core.text import shortened
from netdiag.engine.host.answers import Unknown
from netdiag.engine.host.system import System, known
from netdiag.facts.scheduled_job import ScheduledJob


def job_of(pods: PodSet) -> ScheduledJob:
    states = pods.attempts.current
    if pods.unread and not states:
        return ScheduledJob(pods.title, "running", f"{pods.title} is running")
    # Reading the events takes time that a running job's answer can do without.
    is_running = bool(states) and all(one.pod.phase != "Pending" for one in states)
    return job_of_pods(pods.title, pods.owner, states, () if is_running else known(pods.events))


class PodDiagnosis:
    def __init__(
        self, system: System, pods: PodSet, choice: HostChoice, visit: Visit, deadline: Deadline
    ) -> None:
        self._system = system
        self._pods = pods
        self._choice = choice
        self._visit = visit
        self._deadline = deadline
        self._entered = [one for one in pods.attempts.current if one.can_be_entered]
        names = (*(one.pod.name for one in self._entered), *pods.unread)
        self._job = job_of(pods)._replace(hosts=dict.fromkeys(names, ""))
        self._logs = JobLogs()

    def run(self) -> JobVerdict:
        verdict = self._by_state()
        return JobVerdict(verdict, self._job, self._pods.places, self._logs.paths)

    def _by_state(self) -> HangVerdict:
        state = self._job.state
        if state == "finished":
            return verdicts.of_ended(self._job, JobLogs())
        if state in ("failed", "restarting"):
            return self._failed()
        if state == "initializing":
            return self._initializing()
        if state == "restarted":
            return self._restarted()
        if state == "running":
            return self._running(self._look())
        return self._waiting()

    def _look(self) -> HangVerdict:
        label = self._pods.owner.workload.group_label if self._pods.owner else ""
        groups = {one.pod.name: one.pod.labels.get(label, "") for one in self._entered}
        targets = pods_as_targets(self._pods, self._entered, self._choice)
        return self._visit.judge(targets, groups=groups if label else None)

    def _read_logs(self, *, of_failure: bool) -> JobLogs:
        self._logs = read_pod_logs(self._system, self._pods, self._deadline, of_failure=of_failure)
        return self._logs

    def _running(self, live: HangVerdict) -> HangVerdict:
        pods = self._pods
        if live.cause == causes.MISSING:
            # The job may wait for a pod that its controller was not allowed to make.
            job = job_of_pods(pods.title, pods.owner, pods.attempts.current, known(pods.events))
            if job.state == "queued" and pods.attempts.current:
                self._job = job
                return verdicts.of_waiting(job)._replace(views=live.views)
        if verdicts.may_logs_say_more(live):
            live = verdicts.with_logs_so_far(self._job, live, self._read_logs(of_failure=False))
        return self._with_objects(live)

    def _with_objects(self, verdict: HangVerdict, claim: str = "") -> HangVerdict:
        if not pod_verdicts.may_objects_say_more(verdict):
            return verdict
        return pod_verdicts.with_objects(verdict, self._pods.objects, claim)

    def _failed(self) -> HangVerdict:
        verdict = verdicts.of_ended(self._job, self._read_logs(of_failure=True))
        has_job_ended = self._pods.owner is not None and bool(self._pods.owner.outcome)
        if self._entered and not has_job_ended:
            # The pod may be one that the job can do without, such as a dashboard or a shard.
            live = self._look()
            if verdicts.is_advancing(live.views):
                return verdicts.with_aside(live, verdict, self._job)
        absent = [one for one in self._pods.attempts.current if one.state in ("queued", "blocked")]
        if absent and verdict.cause in pod_verdicts.FROM_THE_OBJECTS:
            # The pods that have failed have only given up waiting for these.
            waiting = verdicts.of_waiting(by_its_pods(self._pods.title, absent))
            return verdicts.with_aside(waiting, verdict, self._job)
        # An init container that gives up waiting for a name fails, and is started again.
        wait = self._init_wait()
        faults = pod_verdicts.faults_behind(wait, self._pods.objects) if wait else []
        if faults and faults[0].severity == "error":
            return pod_verdicts.led_by(faults, verdict, self._job.claim)
        return self._with_objects(verdict, self._job.claim)

    def _restarted(self) -> HangVerdict:
        live = self._look()
        earlier = verdicts.of_ended(self._job, self._read_logs(of_failure=True))
        has_error = live.results.status() == "failed"
        has_met = any(job.has_met for view in live.views for job in view.jobs)
        if has_error or has_met or verdicts.is_advancing(live.views):
            return verdicts.with_aside(self._with_objects(live), earlier, self._job)
        verdict = self._with_objects(earlier, self._job.claim)._replace(views=live.views)
        if live.views:
            return verdict
        results = verdict.results.plus_not_run(*live.results.not_run)
        return verdict._replace(answer=f"{verdict.answer} {live.answer}", results=results)

    def _waiting(self) -> HangVerdict:
        """Some pod has not started. An elastic job may run well without it."""
        waiting = verdicts.of_waiting(self._job)
        if self._job.state == "suspended":
            return waiting
        if self._job.state != "terminating" and isinstance(self._pods.events, Unknown):
            waiting = pod_verdicts.without_events(waiting, self._pods.events)
        if not self._entered:
            return waiting
        live = self._look()
        if verdicts.is_advancing(live.views):
            return verdicts.with_aside(live, waiting, self._job)
        return pod_verdicts.with_init_wait(waiting, self._init_wait())._replace(views=live.views)

    def _initializing(self) -> HangVerdict:
        live = self._look()
        wait = self._init_wait()
        if wait is None:
            return live
        verdict = pod_verdicts.of_init_wait(wait, live, self._pods)
        if verdicts.is_advancing([view for view in live.views if view.hostname not in wait.pods]):
            return verdicts.with_aside(live, verdict, self._job)
        return verdict

    def _init_wait(self) -> InitWait | None:
        """What the pods in an init container wait for. One log stands for all of theirs."""
        in_init = [
            (one.pod.name, one.container)
            for one in self._pods.attempts.current
            if one.container and one.is_in_init and one.state not in ("starting", "blocked")
        ]
        if not in_init:
            return None
        objects = self._pods.objects
        # Where some pods only wait for a name, it is the others that hold the job up.
        by_command = {
            pod: awaited_names(expanded_command(container), "", objects)
            for pod, container in in_init
        }
        pod, container = next(((p, c) for p, c in in_init if not by_command[p]), in_init[0])
        log, log_error = end_of_log(self._pods, pod, container.name, self._deadline)
        names = awaited_names(expanded_command(container), log, objects)
        alike = [p for p, c in in_init if c.name == container.name]
        _, _, last_line = log.strip().replace("\r", "\n").rpartition("\n")
        return InitWait(
            pods=tuple(alike),
            container=container.name,
            names=tuple(names),
            has_lookup_failed=bool(LOOKUP_HAS_FAILED.search(log)),
            last_line=shortened(masked_log_line(last_line)),
            log_error=log_error,
        )
