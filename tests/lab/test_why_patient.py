"""The faults that need a guest of their own: in its disk, its memory and its kernel."""

import re
from contextlib import contextmanager

import pytest
from asking import first_of, why
from lab.guest import Guest
from lab.kernel import guest_kernel, host_kernel
from rig import PROGRAMS, WITHOUT_PT, nine_of_ten, running


@pytest.fixture(scope="module")
def patient(host):
    """A guest with a disk, on a file system that can be frozen."""
    modules = guest_kernel().modules("virtio_blk")
    guest = Guest("patient", files=[PROGRAMS / "faults", *modules], pin="1")
    for module in host_kernel().modules("loop", "ext4"):
        host.run(f"insmod {module}")
    host.check("truncate -s 32M /run/volume; mkfs.ext4 -q /run/volume; mkdir -p /run/disks")
    host.check("mount -o loop /run/volume /run/disks; truncate -s 1M /run/disks/patient")
    try:
        host.start_guests([guest])
        host.check("virsh attach-disk patient /run/disks/patient vda --subdriver raw")
        load = "".join(f"insmod {module}; " for module in modules)
        host.in_guest("patient", f"{load}until [ -b /dev/vda ]; do sleep 0.2; done")
        yield "patient"
    finally:
        host.run("virsh 'destroy patient; undefine patient'; umount /run/disks; rm /run/volume")


@contextmanager
def using_the_disk(lab, vm):
    pid = lab.in_guest(vm, f"{PROGRAMS}/faults read /dev/vda >/dev/null & echo $!").strip()
    try:
        lab.in_guest(vm, f"until grep -q '^wchar: [1-9]' /proc/{pid}/io; do sleep 0.2; done")
        yield
    finally:
        lab.in_guest(vm, f"kill {pid}; wait {pid}; true")


def test_a_throttled_disk(lab, patient, repeat):
    def attempt():
        finding = first_of(why(lab, patient, "--scope host"), "io")
        assert finding["culprit"]["name"] == "vda"
        assert finding["latency_ns"] == pytest.approx(200e6, rel=0.3)

    lab.check(f"virsh blkdeviotune {patient} vda --total-iops-sec 5")
    try:
        with using_the_disk(lab, patient):
            nine_of_ten(attempt, repeat)
    finally:
        lab.check(f"virsh blkdeviotune {patient} vda --total-iops-sec 0")


def test_a_stalled_disk(lab, patient, repeat):
    def attempt():
        assert first_of(why(lab, patient, "--scope host --for 1s"), "io")["latency_ns"] is None

    with using_the_disk(lab, patient):
        lab.check("fsfreeze --freeze /run/disks")
        try:
            nine_of_ten(attempt, repeat)
        finally:
            lab.check("fsfreeze --unfreeze /run/disks")


@pytest.mark.full
def test_a_guest_that_the_host_has_swapped_out(lab, patient):
    def attempt():
        answer = why(lab, patient, "--scope host")
        assert first_of(answer, "memory")["per_s"] > 0 and answer["swapped_bytes"] > 0

    (module,) = host_kernel().modules("brd")
    limit = f"/sys/fs/cgroup/machine/*{patient}*/memory.high"
    lab.check(f"insmod {module} rd_nr=1 rd_size=400000; mkswap /dev/ram0; swapon /dev/ram0")
    try:
        with running(lab, patient, "faults touch 100"):
            lab.check(f"echo 60M | tee {limit}")
            try:
                nine_of_ten(attempt, True)
            finally:
                lab.check(f"echo max | tee {limit}")
    finally:
        lab.check("swapoff /dev/ram0; rmmod brd")


@pytest.fixture
def hung(host, patient):
    """Overwrites a function of its kernel with `cli; 1: pause; jmp 1b; sti; ret`, and calls that.
    Afterwards the jump goes to the next instruction, and so the guest lives on."""
    function = "sysrq_handle_showmem"
    listing = host.in_guest(
        patient, f"grep -E ' (_text|{function})$' /proc/kallsyms; grep 'Kernel code' /proc/iomem"
    )
    text, entry, start = (int(it, 16) for it in re.findall(r"^ *([0-9a-f]+)", listing, re.M))
    maps = host.check(f"cat /proc/$(</run/libvirt/qemu/{patient}.pid)/maps")
    spans = [[int(it, 16) for it in line.split()[0].split("-")] for line in maps.splitlines()]
    size = int(re.search(r"(\d+) KiB", host.check(f"virsh dominfo {patient}"))[1]) << 10
    (ram,) = (begin for begin, end in spans if end - begin == size)
    console = host.work / f"{patient}.console"
    hangs = console.read_bytes().count(b"Show Memory")

    def write(offset, code):
        host.check(
            f"printf '{code}' | dd conv=notrunc oflag=seek_bytes "
            f"seek={ram + start + entry - text + offset} "
            f"of=/proc/$(</run/libvirt/qemu/{patient}.pid)/mem"
        )

    write(0, r"\xfa\xf3\x90\xeb\xfc\xfb\xc3")
    host.in_guest(patient, "(sleep 1; echo m >/proc/sysrq-trigger) >/dev/null & true")
    host.wait_until(lambda: console.read_bytes().count(b"Show Memory") > hangs, 120, "the hang")
    yield function
    # The emulator drops its translation before the store. A running loop could be translated
    # again in between, and would never see the new byte.
    host.check(f"virsh suspend {patient}")
    write(4, r"\x00")
    host.check(f"virsh resume {patient}")
    host.in_guest(patient, "wait $!")


@pytest.mark.parametrize("prefix", ["", WITHOUT_PT], ids=["pt", "no-pt"])
def test_a_hang_in_the_kernel_with_a_silent_agent(lab, patient, hung, prefix, repeat):
    def attempt():
        answer = why(lab, patient, "--for 1s", prefix)
        finding = first_of(answer, "spinning")
        assert (finding["culprit"]["name"], finding["hang"]) == (hung, True)
        assert answer["method"] == ("sample" if prefix else "pt")

    nine_of_ten(attempt, repeat)
