"""`preflight --manifest`, and preflight in front of `kubectl apply`."""

import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NoReturn

import typer

from netdiag.cli.common import EXIT_CODES
from netdiag.cli.handover import exec_job, start_unchecked
from netdiag.commands.manifests.kubectl_apply import (
    Submission,
    in_their_namespaces,
    read_cluster,
)
from netdiag.commands.manifests.run import ClusterObjects, ManifestVerdict, check_manifest
from netdiag.commands.preflight.request import Request, Tolerance
from netdiag.commands.preflight.run import decide
from netdiag.core.deadline import DEFAULT_TIMEOUT, Deadline
from netdiag.core.errors import BadInput
from netdiag.engine.manifests.documents import read_documents
from netdiag.report.manifests import publish_manifest
from netdiag.report.output import print_note, write_all
from netdiag.report.preflight_outputs import Outputs


@contextmanager
def _standard_input_kept() -> Iterator[None]:
    """Put standard input into a file, so that the command can read it after netdiag has."""
    with tempfile.TemporaryFile(buffering=0) as copy, open(0, "rb", closefd=False) as original:
        try:
            while piece := original.read(1 << 16):
                write_all(copy.fileno(), piece)
        except OSError as error:
            # The command must not run now, as it would get only the rest of its input.
            print_note(f"Cannot keep standard input for the command: {error.strerror}.")
            raise typer.Exit(2) from None
        os.dup2(copy.fileno(), 0)
    os.lseek(0, 0, os.SEEK_SET)
    try:
        yield
    finally:
        os.lseek(0, 0, os.SEEK_SET)


def _verdict(
    paths: Sequence[str], submission: Submission | None, request: Request
) -> ManifestVerdict:
    is_recursive = submission is None or submission.is_recursive or paths != submission.paths
    if "-" in paths and request.command:
        with _standard_input_kept():
            documents = read_documents(paths, is_recursive=is_recursive)
    else:
        documents = read_documents(paths, is_recursive=is_recursive)
    seconds = request.timeout or DEFAULT_TIMEOUT
    deadline = Deadline(seconds)
    cluster = ClusterObjects()
    if submission:
        # A cluster that does not answer must leave time for the checks.
        patience = Deadline(seconds / 2)
        documents = in_their_namespaces(documents, submission.kubectl, patience)
        cluster = read_cluster(documents, submission.kubectl, patience)
    return check_manifest(documents, cluster, request.flags, deadline)


def preflight_of_manifest(
    paths: Sequence[str],
    submission: Submission | None,
    request: Request,
    tolerance: Tolerance,
    outputs: Outputs,
) -> NoReturn:
    command = request.command
    if not paths and submission:
        if submission.obstacle:
            start_unchecked(command, submission.obstacle)
        paths = submission.paths
    try:
        verdict = _verdict(paths, submission, request)
    except BadInput as problem:
        if not command:
            raise
        start_unchecked(command, str(problem))
    decision = decide(verdict.results, request, tolerance)
    publish_manifest(verdict, decision, outputs, has_command=bool(command))
    if decision.starts_job:
        exec_job(command)
    raise typer.Exit(0 if tolerance.warn_only else EXIT_CODES[decision.status])
