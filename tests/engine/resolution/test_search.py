import pytest

from netdiag.engine.host.resolv_conf import parse_resolv_conf
from netdiag.engine.resolution.search import expansions


@pytest.mark.parametrize(
    ("options", "name", "glibc", "musl"),
    [
        ("", "n", "n.a n.b n", "n.a n.b n"),
        ("", "n.x", "n.x n.x.a n.x.b", "n.x"),
        ("ndots:5", "n.x", "n.x.a n.x.b n.x", "n.x.a n.x.b n.x"),
        ("ndots:5", "n.x.", "n.x", "n.x"),
        ("ndots:0", "n", "n n.a n.b", "n"),
        ("no-tld-query", "n", "n.a n.b", "n.a n.b n"),
    ],
)
def test_order_of_expansions(options, name, glibc, musl):
    for is_musl, expected in ((False, glibc), (True, musl)):
        settings = parse_resolv_conf(f"search a b.\noptions {options}\n", musl=is_musl)
        assert [form.name for form in expansions(name, settings, musl=is_musl)] == expected.split()
