"""The versions of its frameworks that the job will run."""

from collections.abc import Sequence

from netdiag.engine.host.python_packages import python_program, version_for
from netdiag.engine.host.system import System, known
from netdiag.facts.spec import JobSpec
from netdiag.integrations.frameworks.catalog import framework
from netdiag.integrations.launchers.catalog import launcher_programs


def with_job_versions(system: System, command: Sequence[str], job: JobSpec) -> JobSpec:
    """Note the frameworks' versions in the job's Python. Without a command, that is netdiag's."""
    if job.command.waiting_launcher:
        command = known(system.command_line(job.command.waiting_launcher))
    program = python_program(command, (words[0] for words in launcher_programs()))
    versions = {}
    for name in job.frameworks:
        for package in framework(name).packages:
            if command:
                version = version_for(system, program, package) or ""
            else:
                own_version = system.package_version(package)
                version = own_version if isinstance(own_version, str) else ""
            if version:
                versions[package] = version
    return job.with_command(versions={**versions, **job.command.versions})
