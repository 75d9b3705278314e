"""What the docs show is what the program prints. NETDIAG_UPDATE_DOCS=1 rewrites them."""

import fcntl
import os
import re

import pytest

from tests.docs.reference import PAGES
from tests.docs.stages import stage
from tests.lab.network import ROOT

UPDATE = os.environ.get("NETDIAG_UPDATE_DOCS")
DOCUMENTS = [*sorted(ROOT.glob("*.md")), *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"<!-- on: ([\w-]+) -->\n```(console|pycon)\n(.*?)```\n", re.S)
# Whether these notes appear on stderr depends on how busy the machine is.
PROGRESS = re.compile(r"netdiag: ([a-z ]+: \d+ of \d+ hosts? done|(still )?waiting for .*)\n")
# A pipe would hide the exit code.
NOTE_WRONG_USAGE = """
netdiag() {
    python -m netdiag "$@"
    status=$?
    if [ $status = 2 ]; then touch wrong-usage; fi
    return $status
}"""
EXAMPLES = [
    pytest.param(path, number, id=f"{path.name}-{number}")
    for path in DOCUMENTS
    for number, _ in enumerate(EXAMPLE.finditer(path.read_text()))
]


def steady(text):
    """Without what differs between runs and machines: times, versions, process ids, wrapping."""
    text = " ".join(text.split())
    return re.sub(r"\d+ SYNs|[\d.]+ m?s\b|glibc [\d.]+|pid \d+", "N", text)


def output_of(host, commands):
    """An example may show a failed check, but never a wrong command or a crash."""
    real = ""
    for command in commands:
        script = f"{NOTE_WRONG_USAGE}\n{{ {command}\n}} 2>&1"
        output = host.run("sh", "-c", script, env={"COLUMNS": "80"}).out
        assert not (host.folder / "wrong-usage").exists(), output
        assert "Traceback" not in output, output
        real += f"$ {command}\n{output}"
    return PROGRESS.sub("", real)


def test_a_wrong_command_cannot_become_an_example(lab):
    (host,) = lab.nodes(1)
    with pytest.raises(AssertionError, match="no-such-flag"):
        output_of(host, ["netdiag whoami --no-such-flag | head -n 3"])


@pytest.mark.parametrize(("path", "number"), EXAMPLES)
@pytest.mark.full
def test_example(lab, path, number):
    name, language, shown = list(EXAMPLE.finditer(path.read_text()))[number].groups()
    host = stage(lab, name)
    if language == "pycon":
        (host.folder / "example.txt").write_text(shown)
        host.sh("python -m doctest example.txt")
        return
    real = output_of(host, re.findall(r"^\$ (.*)", shown, re.M))
    if UPDATE and steady(real) != steady(shown):
        with open(path, "r+") as file:
            fcntl.flock(file, fcntl.LOCK_EX)  # other workers update other examples
            text = file.read()
            start, end = list(EXAMPLE.finditer(text))[number].span(3)
            file.seek(0)
            file.write(text[:start] + real + text[end:])
            file.truncate()
    else:
        assert steady(shown) == steady(real), real


@pytest.mark.parametrize("name", PAGES)
def test_reference_page(name):
    path = ROOT / "docs" / name
    if UPDATE:
        path.write_text(PAGES[name]())
    assert path.read_text() == PAGES[name]()


@pytest.mark.parametrize("path", DOCUMENTS, ids=lambda path: path.name)
def test_links_lead_somewhere_and_all_output_is_checked(path):
    text = path.read_text()
    links = re.findall(r"\]\((?!http)([^)#]+)", text)

    assert [link for link in links if not (path.parent / link).exists()] == []
    for page, anchor in re.findall(r"\]\(([\w./-]*)#([\w-]+)\)", text):
        titles = re.findall(r"^#+ (.*)", (path.parent / page if page else path).read_text(), re.M)
        assert anchor in [
            re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles
        ]
    assert len(re.findall("```(console|pycon)", text)) == len(EXAMPLE.findall(text))
