"""One boot serves all tests. The guests are idle until a test starts something in them."""

import pytest
from lab.guest import Guest
from lab.host import boot
from lab.kernel import GUEST_PACKAGE, get_kernel
from lab.local import adopt
from rig import PROGRAMS, SPARE_MODULES

NAMES = "exact-static exact-stripped exact-pie castor pollux helper stacks generated loader"
FILES = [PROGRAMS / name for name in (*NAMES.split(), "libred.so", "libblue.so")]


@pytest.fixture(scope="session")
def host(request):
    """`plain` and `mute` share CPU 1. `web`, which only the emulated host has, is not pinned."""
    silicon = request.config.getoption("--silicon")
    modules = get_kernel(GUEST_PACKAGE).modules(*SPARE_MODULES)
    guests = [
        Guest("plain", files=FILES + modules, pin="1", libvirt=False),
        Guest("mute", files=[PROGRAMS / "stranger"], pin="1", libvirt=not silicon, agent=False),
    ]
    with adopt(guests) if silicon else boot([Guest("web", files=FILES, vcpus=2), *guests]) as host:
        yield host


@pytest.fixture
def lab(host):
    """The same, for a test that needs the emulator."""
    return host
