"""One boot serves all tests. The guests are idle until a test starts something in them."""

from contextlib import contextmanager

import pytest
from engines import assert_engines_agree
from lab.guest import Guest
from lab.host import boot
from lab.kernel import guest_kernel
from lab.local import adopt
from rig import PROGRAMS, NETWORK_MODULES, SPARE_DOMAIN, SPARE_MODULES
from service import Daemon

NAMES = """exact-static exact-stripped exact-pie castor pollux helper stacks generated loader phased
faults caller replica requests patched patched-two"""
FILES = [PROGRAMS / name for name in (*NAMES.split(), "libred.so", "libblue.so")]
MUTE_FILES = [PROGRAMS / name for name in ("stranger", "patched", "patched-two", "generated")]


def pytest_collection_modifyitems(items):
    """Only one lab fits a small machine, so tests that boot their own go before the shared one."""
    modules = {item.module for item in items if "host" in item.fixturenames}
    items.sort(key=lambda item: item.module in modules)


@pytest.fixture
def no_daemon():
    """Unlike the other suites, this one takes its host as it is."""


@pytest.fixture(scope="session")
def host(request):
    """`plain` and `mute` share CPU 1. `web`, which only the emulated host has, is not pinned."""
    silicon = request.config.getoption("--silicon")
    modules = guest_kernel().modules(*SPARE_MODULES, *NETWORK_MODULES)
    nesting = [PROGRAMS / "nest", *guest_kernel().modules("kvm_amd")]
    # Debian's newest kernel lets only a debugger write code through /proc/PID/mem.
    on_cpu_1 = {"pin": "1", "kernel_options": "proc_mem.force_override=always"}
    guests = [
        Guest("plain", files=FILES + modules + nesting, libvirt=False, **on_cpu_1),
        Guest("mute", files=MUTE_FILES + modules, libvirt=not silicon, agent=False, **on_cpu_1),
    ]
    # In this order, `plain` boots while libvirtd starts, and virsh has CPU 0 to itself.
    with adopt(guests) if silicon else boot([*guests, Guest("web", files=FILES, vcpus=2)]) as host:
        yield host


@pytest.fixture
def lab(host):
    """The same, for a test that needs the emulator."""
    return host


@pytest.fixture(scope="session")
def compared():
    return set()


@pytest.fixture(autouse=True)
def engines_agree(request, compared):
    """After each test, on the captures that it or its fixtures have made."""
    work = request.getfixturevalue("host").work if "host" in request.fixturenames else None
    yield
    if work:
        captures = set(work.glob("*.vtrace")) - compared
        compared.update(captures)
        assert_engines_agree(captures, request.config.getoption("--large-captures"))


@contextmanager
def spare_domain(lab):
    (lab.work / "spare.xml").write_text(SPARE_DOMAIN)
    lab.check(f"virsh define {lab.work}/spare.xml")
    try:
        yield "spare"
    finally:
        lab.run("virsh 'destroy spare; undefine spare'")


@pytest.fixture
def spare(lab):
    """A domain that is defined and stopped."""
    with spare_domain(lab) as name:
        yield name


@pytest.fixture(scope="module")
def idler(host):
    """The same domain, running its firmware."""
    with spare_domain(host) as name:
        host.check(f"virsh start {name}")
        yield name


@pytest.fixture
def daemon(lab):
    """It is not started, and has no configuration."""
    daemon = Daemon(lab)
    yield daemon
    daemon.remove()


@pytest.fixture(params=[False, pytest.param(True, marks=pytest.mark.full)], ids=["once", "ten"])
def repeat(request):
    """For nine_of_ten."""
    return request.param
