"""One job's processes and connections, compared between two samples."""

from collections.abc import Collection, Iterator

from netdiag.commands.hangs.jobs import RunningJob, system_of, unreadable
from netdiag.commands.hangs.progress import SamplePair, needed_processes
from netdiag.commands.hangs.stalls import has_port_of_a_rank, is_between_nodes
from netdiag.engine.host.answers import Process, TcpConnection
from netdiag.engine.host.system import known
from netdiag.facts.views import JobProcess
from netdiag.integrations.frameworks.catalog import framework
from netdiag.integrations.launchers.catalog import all_launchers
from netdiag.integrations.schedulers.catalog import read_master


class JobSample:
    def __init__(self, job: RunningJob, interval: SamplePair, met: Collection[int] = ()) -> None:
        """`met` holds the processes that an earlier sample has seen connected to their peers."""
        self.job, self.interval, self.system = job, interval, interval.after.system
        self._table, self._met = interval.after, met
        self._needed = needed_processes(job, self._table)
        self.frameworks = [framework(name) for name in job.spec.frameworks]
        launcher = all_launchers().get(job.spec.command.launcher)
        self.gathers_first = bool(launcher and launcher.gathers_before_workers)

        self.owners: dict[int, JobProcess] = {}  # by the socket's inode
        self.members: list[JobProcess] = []
        for process in job.processes:
            if process.pid in interval.before.by_pid and process.pid in self._table.by_pid:
                self._add(self._table.by_pid[process.pid])
        self._add_sockets_by_user()
        self.workers = [one for one in self.members if one.role == "worker"]
        self.is_connecting = any(member.is_connecting for member in self.members)

        self.meeting_points = list(self._meeting_points())
        self.meeting_ports = {port for _, _, port in self.meeting_points}
        self.connections = [self._table.by_inode[inode] for inode in self.owners]
        self.established = [one for one in self.connections if one.state == "ESTABLISHED"]
        listening = {one.port for one in self.connections if one.state == "LISTEN"}
        self.other_listening_ports = listening - self.meeting_ports
        self._elsewhere = [one for one in self.established if not self.is_to_meeting_point(one)]
        self.to_peers = [one for one in self._elsewhere if is_between_nodes(self.system, one)]
        self.to_ranks = [one for one in self.to_peers if self.has_port_of_a_rank(one)]

    def _add(self, now: Process) -> None:
        job, details = self.job, self._table.details(now.pid)
        connections = self._table.connections(now.pid)
        is_launcher = job.launcher is not None and now.pid == job.launcher.pid
        member = JobProcess(
            pid=now.pid,
            name=now.name if not is_launcher else job.spec.command.launcher,
            role="launcher" if is_launcher else "worker" if now.pid in job.ranks else "other",
            activity=self.interval.activity(now.pid),
            age=now.age,
            rank=job.ranks.get(now.pid),
            waits_in=details.waits_in,
            is_connecting=any(
                one.threads.is_connecting(details.threads) for one in self.frameworks
            ),
            unread_bytes=sum(one.unread for one in connections if one.state == "ESTABLISHED"),
            is_needed=now.pid in self._needed,
            waited=0.0,
        )
        if member.is_connecting or (is_launcher and self.gathers_first):
            member = member._replace(waited=self._seconds_since_last_thread(now.pid))
        self.members.append(member)
        for connection in connections:
            self.owners.setdefault(connection.inode, member)

    def _seconds_since_last_thread(self, pid: int) -> float:
        """Starting a thread is the last thing that it did before this wait.

        Its own age would also count the script that it has replaced, and the data that it loaded.
        """
        return min((one.age for one in known(self.system.other_threads(pid))), default=0.0)

    def _add_sockets_by_user(self) -> None:
        """Of another user's sockets, the kernel shows only whose they are."""
        hidden = {process.pid for process in unreadable(self.system, self.job)}
        if member := next((one for one in self.members if one.pid in hidden), None):
            user = self._table.details(member.pid).user
            for inode, connection in self._table.by_inode.items():
                if connection.user == user:
                    self.owners.setdefault(inode, member)

    def _meeting_points(self) -> Iterator[tuple[JobProcess, str, int]]:
        spec = self.job.spec
        if self.members and spec.host and (port := spec.port or spec.server.guessed_port):
            members = self.members if spec.command.launcher else self.workers or self.members
            yield members[0], spec.host, port
        if spec.command.launcher and self.workers:
            master = read_master(system_of(self.system, self.workers[0].pid))
            if master and master.port:
                yield self.workers[0], master.host, master.port

    def is_to_meeting_point(self, connection: TcpConnection) -> bool:
        return bool(self.meeting_ports & {connection.port, connection.peer_port})

    def has_port_of_a_rank(self, connection: TcpConnection) -> bool:
        return has_port_of_a_rank(self.system, connection, self.other_listening_ports)

    def owned_by(self, member: JobProcess, connections: list[TcpConnection]) -> list[TcpConnection]:
        return [one for one in connections if self.owners[one.inode].pid == member.pid]

    def is_progressing(self) -> bool:
        return any(map(self._shows_progress, self.members))

    def _shows_progress(self, member: JobProcess) -> bool:
        if not member.is_needed:
            return self.interval.writes_a_checkpoint(member.pid)
        to_ranks = self.owned_by(member, self.to_ranks)
        return self.interval.is_progress(
            member.pid, to_ranks, self.owned_by(member, self._elsewhere)
        )

    def has_met(self) -> bool:
        if self.is_connecting:
            return False
        was_connected = any(worker.pid in self._met for worker in self.workers)
        return was_connected or bool(self.to_ranks) or self._threads_show_a_group()

    def has_all_its_connections(self) -> bool:
        return self._threads_show_a_group() and not any(
            f.sockets.connects_lazily for f in self.frameworks
        )

    def _threads_show_a_group(self) -> bool:
        threads = (self._table.details(worker.pid).threads for worker in self.workers)
        return any(one.threads.has_met(names) for names in threads for one in self.frameworks)
