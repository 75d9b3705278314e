"""Follow a printed fix, as a user with an editor would."""

import itertools
import re

import yaml

from tests.manifests.cases import as_yaml

SUBJECT = r"(\S+) of (\S+?)"


def steps_in(fix):
    """Each step's sentence, and the text that stands under it."""
    for step in re.findall(
        r"(?m)(?:^# \S.*\n)+(?:^#   .*\n)*", f"{fix}\n".replace("\n# In ", "\n\n# In ")
    ):
        sentence = " ".join(re.findall(r"(?m)^# (\S.*)", step))
        yield sentence, "\n".join(re.findall(r"(?m)^#   (.*)", step))


def fixed(text, fix):
    documents = list(yaml.safe_load_all(text))
    steps = list(steps_in(fix))
    changes = 0
    for number, (sentence, given) in enumerate(steps):
        if match := re.search(rf"(?:set|lacks) {SUBJECT}(?: to:|\. Give it)", sentence):
            parent, key = place_of(documents, *match.groups())
            parent[key] = yaml.safe_load(given)
        elif match := re.search(rf"remove {SUBJECT}\.$", sentence):
            parent, key = place_of(documents, *match.groups())
            del parent[key]
        elif match := re.search(rf"insert this as {SUBJECT}:", sentence):
            parent, key = place_of(documents, *match.groups())
            parent.insert(key, yaml.safe_load(given))
        elif match := re.search(rf"in {SUBJECT}, replace:", sentence):
            parent, key = place_of(documents, *match.groups())
            assert parent[key].count(given) == 1, (given, parent[key])
            parent[key] = parent[key].replace(given, steps[number + 1][1])
        elif match := re.search(r"replace every (\S+) with:", sentence):
            documents = list(yaml.safe_load_all(as_yaml(documents).replace(match[1], given)))
        elif "add this object" in sentence:
            documents.append(yaml.safe_load(given))
        else:
            continue
        changes += 1
    assert changes, f"this fix names no change:\n{fix}"
    return as_yaml(documents)


def place_of(documents, path, title):
    (parent,) = (one for one in documents if f"{one['kind']}/{one['metadata']['name']}" == title)
    keys = [
        int(index) if index else quoted or plain
        for index, quoted, plain in re.findall(r'\[(\d+)\]|\["(.*?)"\]|([^.\[]+)', path)
    ]
    for key, next_key in itertools.pairwise(keys):
        if isinstance(key, str) and parent.get(key) is None:
            parent[key] = [] if isinstance(next_key, int) else {}
        parent = parent[key]
    return parent, keys[-1]
