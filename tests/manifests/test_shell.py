"""A real shell judges how netdiag follows a script."""

import subprocess

import pytest

from netdiag.engine.manifests.gaps import Gaps
from netdiag.engine.manifests.shell_programs import Container
from netdiag.engine.manifests.shell_script import Command, Shell
from netdiag.engine.manifests.traced_text import Traced

VARIABLES = {"HOSTS": "a-0.j,a-1.j", "NAME": "bert-w-12", "N": "3", "EMPTY": ""}
SHOW = "show() { printf '%s\\n' \"$@\"; }\n"


def last_words(script):
    gaps = Gaps(())
    parent = Command([], {name: Traced(value) for name, value in VARIABLES.items()})
    commands = Shell(parent, [], Container({}, {}), gaps).commands_of(Traced(script))
    words = [[word.text for word in one.words] for one in commands if one.words[0].text == "show"]
    return words[-1][1:], gaps


@pytest.mark.parametrize(
    "script",
    [
        'show ${HOSTS%%,*} "${HOSTS#*,}" ${NAME##*-} ${NAME%-*}-0',
        "show ${UNSET:-x} ${EMPTY:-y} ${EMPTY-z} ${N:+set} ${HOSTS//,/ }",
        "show $((N * 2 + 1)) $(( $N - 1 ))",
        "show $(echo $HOSTS | cut -d, -f1) `echo $HOSTS | tr , '\\n' | head -n1`",
        "A='--x 1'; B=\"$A --y=$N\"; show $B \"$B\" '$B' \\$B",
        "show a \\\n  b # c\n",
        'if [ "$N" -eq 0 ]; then A=1; elif [[ $N == 3 ]]; then A=2; else A=3; fi; show $A',
        '[ -z "$EMPTY" ] && A=1 || A=2; show $A',
        "cat >/dev/null <<END\nshow no\nEND\nexport A=$N; show $A 2>&1",
        "A=1; A=2 true; show $A",
        ": ${A:=1} ${N:=1}; show $A $N $(seq 1 3)",
    ],
)
def test_the_words_are_those_of_bash(script):
    real = subprocess.run(
        ["bash", "-c", SHOW + script], env=VARIABLES, capture_output=True, text=True
    )

    assert last_words(script)[0] == real.stdout.splitlines()


@pytest.mark.parametrize(
    "script",
    [
        "A=1; if grep -q x /f; then A=2; fi; show $A",
        "A=1; read A; show $A",
        "A=1; f() { A=2; }; f; show $A",
        "A=1; A+=2; show $A",
        "show $(getent hosts $NAME)",
    ],
)
def test_what_cannot_be_followed_is_a_gap(script):
    (word,), gaps = last_words(script)

    assert gaps.is_mark(word)
