"""The hook, under a real libvirtd: with a second one to migrate to."""

import shutil

import pytest
from lab.common import BUILD
from rig import variants
from service import MEMBER

HOOK = "/etc/libvirt/hooks/qemu.d/virt-trace"
OTHER = "'qemu+unix:///system?socket=/run/other/libvirt-sock'"
MOVE = "migrate --live spare {} unix:///run/other/migration".format

OTHER_HOST = """mkdir -p /run/other
cp /etc/libvirt/{qemu,libvirtd}.conf /run/other
for folder in /etc/libvirt /run/libvirt /var/lib/libvirt /var/log/libvirt; do
    mount -t tmpfs other $folder
done
cp /run/other/*.conf /etc/libvirt
echo 'unix_sock_dir = "/run/other"' >>/etc/libvirt/libvirtd.conf
echo 'host_uuid = "07e40000-0000-4000-8000-000000000001"' >>/etc/libvirt/libvirtd.conf
hostname other
libvirtd --daemon --pid-file /run/other/pid
"""


def end_libvirtd(lab, pid_file):
    lab.check(
        f"pid=$(<{pid_file}); kill $pid; "
        "while grep -qs '^State:.[^Z]' /proc/$pid/status; do sleep 0.1; done"
    )


def restart_libvirtd(lab):
    end_libvirtd(lab, "/run/libvirtd.pid")
    lab.check("libvirtd --daemon; virsh -q list")


@pytest.fixture(scope="module", autouse=True)
def hooked(host):
    copy = shutil.copy(BUILD / "host/hook/virt-trace", host.work / "hook")
    (host.work / "other-host").write_text(OTHER_HOST)
    host.check(f"install -D {copy} {HOOK}; unshare -m -u bash -e {host.work}/other-host")
    restart_libvirtd(host)
    yield
    end_libvirtd(host, "/run/other/pid")
    host.check(f"rm {HOOK}")


def names_and_states(daemon):
    return {vm["name"]: vm["state"] for vm in daemon.ask(MEMBER, "list")["vms"]}


def test_policy_applies_at_start_restore_and_migration(lab, daemon, spare):
    daemon.start("[vm spare]\nallow = host\non-start = record 100ms")
    lab.check("virsh start spare")
    daemon.await_captures(1)
    lab.check("virsh 'save spare /run/spare.image; restore /run/spare.image'")
    daemon.await_captures(2)

    job = daemon.begin(MEMBER, "spare --for 10m")
    lab.check(f"virsh {MOVE(OTHER)}")
    assert daemon.await_captures(3)[-1]["ended_early"] in ("vm-migrated", "vm-stopped")
    assert job.wait().returncode == 0
    lab.check(f"virsh -c {OTHER} {MOVE('qemu:///system')}")
    daemon.await_captures(4)

    restart_libvirtd(lab)
    lab.check("virsh 'destroy spare; start spare'")
    daemon.await_captures(5)
    daemon.stop()
    daemon.start()
    assert names_and_states(daemon)["spare"] == "running"
    requests = [it for it in daemon.audit("--vm spare") if it["event"] == "request"]
    assert [it["background"] for it in requests] == [True, True, False, True, True]


@pytest.mark.parametrize("state", ["stopped", *variants("dead", "removed")])
def test_vms_do_not_depend_on_us(lab, daemon, spare, state):
    daemon.start("")
    if state == "stopped":
        daemon.signal("STOP")
    else:
        daemon.stop("KILL")
    if state == "removed":
        lab.check("mkdir /run/away; mv /usr/local/bin/virt-trace* /run/away; rm -r /run/virt-trace")
    try:
        # More than a socket's queue holds.
        operations = (
            "prepare start started stopped release migrate restore reconnect attach unknown"
        )
        assert (
            lab.check(
                f"for op in {operations} {operations}; do "
                f"{HOOK} x $op begin - 2>&1 || echo $op; done; {HOOK}"
            )
            == ""
        )
        lab.check("virsh 'start spare; save spare /run/spare.image; restore /run/spare.image'")
        lab.check(f"virsh {MOVE(OTHER)}; virsh -c {OTHER} {MOVE('qemu:///system')}")
        restart_libvirtd(lab)
        assert lab.check("virsh -q 'domstate spare; domstate web'").split() == ["running"] * 2
        assert "hook-script" not in lab.check("cat /run/libvirt/qemu/spare.xml")
    finally:
        if state == "removed":
            lab.check("mv /run/away/* /usr/local/bin; rmdir /run/away")
    if state == "stopped":
        daemon.signal("CONT")
        lab.wait_until(lambda: names_and_states(daemon)["spare"] == "running", 60, "the daemon")
