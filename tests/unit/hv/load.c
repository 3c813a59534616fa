#include "hv/load.h"
#include "hv/cpus.h"
#include "tests/unit/support/fixtures.h"
#include "tests/unit/unit.h"

#define TASK "proc/40/task/42/"
#define SCOPE "machine.slice/machine-qemu\\x2d1\\x2dweb.scope"

static struct vt_thread_load read_thread(const char *cgroups)
{
    struct vt_thread_load load;

    fixture_put("proc/uptime", "1000.50 3000.00\n");
    fixture_put(TASK "stat", "42 (CPU 0) 1/KVM) S 1 40 40 0 -1 138412096 5 0 0 0 7 3 0 0 20 0 6 0 "
                             "90050 1000 200 18446744073709551615 1 1 0 0 0 0 0 4096 16963 0 0 0 "
                             "-1 13 0 0 0 7 0 1 1 1 1 1 1 1 0\n");
    fixture_put(TASK "schedstat", "5000000 2000000 77\n");
    fixture_put(TASK "cgroup", cgroups);
    ck_assert(vt_load_read_thread(fixture_root, 40, 42, &load));
    return load;
}

START_TEST(a_thread_under_cgroup_v2)
{
    fixture_put("sys/devices/system/cpu/cpu13/node1", "");
    fixture_put("sys/fs/cgroup/" SCOPE "/vcpu0/cpu.stat", "nr_throttled 9\nthrottled_usec 300\n");
    fixture_put("sys/fs/cgroup/" SCOPE "/cpu.stat", "nr_throttled 1\nthrottled_usec 40\n");

    struct vt_thread_load load = read_thread("0::/" SCOPE "/vcpu0\n");

    ck_assert(load.running_ns == 5000000 && load.waiting_ns == 2000000 && load.switches == 77);
    ck_assert_uint_eq(load.age_ns, 100000000000);
    ck_assert_uint_eq(load.throttled_ns, 340000);
    ck_assert_int_eq(load.node, 1);
    ck_assert(!vt_load_read_thread(fixture_root, 40, 43, &load));
    fixture_remove();
}
END_TEST

START_TEST(version_1_beside_version_2)
{
    fixture_put("sys/fs/cgroup/cpu,cpuacct/" SCOPE "/cpu.stat", "throttled_time 12345\n");
    fixture_put("sys/fs/cgroup/other/cpu.stat", "throttled_usec 1\n");

    struct vt_thread_load load =
        read_thread("9:cpuset:/other\n4:cpu,cpuacct:/" SCOPE "/vcpu0\n0::/other\n");

    ck_assert_uint_eq(load.throttled_ns, 12345);
    ck_assert_int_eq(load.node, VT_ANY_NODE);
    fixture_remove();
}
END_TEST

START_TEST(a_host_and_its_nodes)
{
    struct vt_host_load load;
    cpu_set_t cpus;

    fixture_put("proc/pressure/cpu", "some avg10=25.00 avg60=1.00 avg300=0.00 total=700\n"
                                     "full avg10=0.00 avg60=0.00 avg300=0.00 total=0\n");
    fixture_put("proc/meminfo", "MemTotal:  8 kB\nMemFree:  1 kB\nMemAvailable:  3 kB\n");
    fixture_put("sys/devices/system/node/node1/cpulist", "13\n");
    vt_load_read_host(fixture_root, &load);
    ck_assert(load.cpu.total_ns == 700000 && load.cpu.recent == 0.25 && !load.memory.total_ns);
    ck_assert(load.total_bytes == 8192 && load.free_bytes == 3072);
    ck_assert(vt_node_read_cpus(fixture_root, 1, &cpus));
    ck_assert(CPU_COUNT(&cpus) == 1 && CPU_ISSET(13, &cpus));
    ck_assert(!vt_node_read_cpus(fixture_root, VT_ANY_NODE, &cpus));
    fixture_remove();
}
END_TEST

START_TEST(the_tightest_cgroup_gives_the_room_for_memory)
{
    fixture_put("proc/self/cgroup", "0::/a/b\n");
    fixture_put("sys/fs/cgroup/a/b/memory.max", "max\n");
    ck_assert_uint_eq(vt_load_read_memory_room(fixture_root), UINT64_MAX);
    fixture_put("sys/fs/cgroup/a/memory.max", "9000\n");
    fixture_put("sys/fs/cgroup/a/memory.stat", "anon 2000\nfile 6000\n");
    ck_assert_uint_eq(vt_load_read_memory_room(fixture_root), 7000);
    fixture_put("sys/fs/cgroup/memory.max", "5000\n");
    ck_assert_uint_eq(vt_load_read_memory_room(fixture_root), 5000);

    fixture_put("proc/self/cgroup", "5:memory:/a\n0::/\n");
    fixture_put("sys/fs/cgroup/memory/a/memory.limit_in_bytes", "800\n");
    fixture_put("sys/fs/cgroup/memory/a/memory.stat", "cache 7\nrss 1\ntotal_rss 300\n");
    ck_assert_uint_eq(vt_load_read_memory_room(fixture_root), 500);
    fixture_remove();
}
END_TEST

Suite *vt_test_suite(void)
{
    return VT_SUITE("load", a_thread_under_cgroup_v2, version_1_beside_version_2,
                    a_host_and_its_nodes, the_tightest_cgroup_gives_the_room_for_memory);
}
