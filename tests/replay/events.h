#pragma once

/* perf events, as the kernel has them. Nothing runs in the background: an event catches up with
 * the clock whenever its owner makes a system call on it, and loses what would not have fitted
 * meanwhile. So a rate costs this machine only the bytes that the product takes. */

#include <linux/perf_event.h>
#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

struct event;

/* Returns a descriptor, or sets errno. */
int event_open(const struct perf_event_attr *attr, pid_t tid, int cpu);

/* NULL for any other descriptor. */
struct event *event_of(int fd);

void event_close(struct event *event);
void *event_map(struct event *event, size_t size_bytes, int protection, off_t offset);
int event_control(struct event *event, unsigned long request, uintptr_t argument);

/* Comes before any memory is unmapped. */
void event_forget_mapping(const void *address);

/* Returns whether it has a wake-up. If not, it lowers `*wait_ns` to when it may have one. */
bool event_poll(struct event *event, int64_t *wait_ns);

/* Of the tracepoint kvm_exit. */
uint64_t event_count(const struct event *event);
