/* keep-tracing TYPE TID: traces a thread with Intel PT into a ring that nobody reads, until it is
 * killed. TYPE is the PMU's number. perf itself will not trace on the lab's CPU, which is AMD's. */

#include <err.h>
#include <linux/perf_event.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define HEADER_BYTES 8192
#define RING_BYTES (1 << 20)

int main(int argc, char **argv)
{
    if (argc != 3)
        return 2;

    struct perf_event_attr attr = {.size = sizeof attr, .type = strtoul(argv[1], NULL, 10)};
    int fd = (int)syscall(SYS_perf_event_open, &attr, strtol(argv[2], NULL, 10), -1, -1, 0);
    struct perf_event_mmap_page *header =
        mmap(NULL, HEADER_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);

    if (header == MAP_FAILED)
        errx(1, "cannot open the event");
    header->aux_offset = HEADER_BYTES;
    header->aux_size = RING_BYTES;
    if (mmap(NULL, RING_BYTES, PROT_READ, MAP_SHARED, fd, HEADER_BYTES) == MAP_FAILED)
        err(1, "cannot map the ring");
    /* An event that was scheduled in without a ring has stopped. */
    ioctl(fd, PERF_EVENT_IOC_DISABLE, 0);
    ioctl(fd, PERF_EVENT_IOC_ENABLE, 0);
    fputs("tracing\n", stderr);
    return pause();
}
