import pytest

from netdiag.engine.host.nsswitch import default_order, parse_nsswitch


@pytest.mark.parametrize(
    ("text", "order", "harmful"),
    [
        ("", "files dns", False),
        ("passwd: files\r\nhosts:\tdns  files\r\n", "dns files", False),
        (
            "hosts: files mdns4_minimal [NOTFOUND=return] dns\n",
            "files mdns4_minimal [NOTFOUND=return] dns",
            False,
        ),
        ("hosts: files\nhosts: dns\n", "dns", False),
        ("hosts: dns files", "files dns", True),
        ("\ufeffhosts: dns\n", "files dns", True),
        ("\ufeffhosts: files dns\n", "files dns", False),
        ("hosts: file dns\n", "file dns", True),
        ("hosts: files [NOTFOUND=stop] dns\n", "", True),
    ],
)
def test_order(text, order, harmful):
    parsed = parse_nsswitch(text)
    assert (parsed.spelled(), any(misread.harmful for misread in parsed.misread)) == (
        order,
        harmful,
    )


def test_a_negated_action_covers_the_other_statuses():
    resolve, files = parse_nsswitch("hosts: resolve [!UNAVAIL=return] files\n").sources
    assert (resolve.returns_on, files.returns_on) == (
        ("notfound", "success", "tryagain"),
        ("success",),
    )


@pytest.mark.parametrize(("version", "first"), [("2.31", "dns"), ("2.35", "files"), ("", "files")])
def test_the_default_depends_on_the_version(version, first):
    assert default_order(version).startswith(first)


@pytest.mark.parametrize(
    ("text", "order", "harmful"),
    [
        ("hosts: files dns", "files dns", False),
        ("hosts: files dns # was: file [x]\n", "files dns", False),
        ("hosts: files # dns\n", "files", False),
        ("hosts: files dns [NOTFOUND=stop] mdns\n", "files", True),
    ],
)
def test_glibc_before_2_33(text, order, harmful):
    parsed = parse_nsswitch(text, "2.28")
    assert parsed.spelled() == order
    assert any(misread.harmful for misread in parsed.misread) == harmful


def test_a_version_of_any_length():
    assert default_order("2." + "9" * 5000) == "files dns"
