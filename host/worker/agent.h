#pragma once

/* The host's side of the guest agent's protocol. Whatever fails gives as much as had come. */

#include "decoder/image/module.h"
#include "decoder/sideband/schedule.h"
#include "decoder/sideband/timebase.h"
#include "decoder/unwind/eh-frame.h"

struct vt_agent_map {
    uint64_t start, end, offset, bias;
    char *path, *build_id, *module; /* each may be NULL */
    bool anonymous, is_writable;
    bool has_private_pages; /* of a file */
    int64_t written_ns;     /* when its file was written, if that was since the log began; or 0 */
};

struct vt_agent_frame {
    uint64_t gva, gpa;
};

struct vt_agent_process {
    int64_t pid;
    char *name, *cgroup, *perf_map; /* each may be NULL */
    GArray *anchors, *maps;
    int64_t began_ns, ended_ns; /* its description, by the log's clock */
    int64_t age_ns;
    uint64_t asked_tsc; /* its age was taken after this */
};

/* A process has made a mapping. With pid 0, the kernel's code in that range has changed; with pid
 * -1, the file at that path has. */
struct vt_agent_change {
    int64_t ns;
    int32_t pid;
    struct vt_agent_map map;
    GBytes *old, *new; /* may be NULL */
};

struct vt_agent_limits {
    int hello_ms, reply_ms, total_ms;
};

typedef struct vt_agent vt_agent;

/* Says hello over `fd`, which stays the caller's. Never NULL: see vt_agent_trouble(). */
struct vt_agent *vt_agent_new(int fd, const struct vt_agent_limits *limits);
void vt_agent_free(struct vt_agent *agent);

void vt_agent_call_before_requests(struct vt_agent *agent, void (*fn)(void));

/* From now on, all replies together may take this long. */
void vt_agent_allow(struct vt_agent *agent, int total_ms);

/* The first thing that went wrong, with its fix; or NULL. */
const char *vt_agent_trouble(const struct vt_agent *agent);

struct vt_agent_facts {
    unsigned paging_levels; /* 4 or 5; 0 if unknown */
    char *boot_id;          /* may be NULL */
    bool withholds_names, withholds_files;
    bool tells_private_pages;
    GArray *apic_ids; /* an int64_t for each CPU, which is -1 if that is offline; may be empty */

    /* Since the log began. */
    bool has_restarted, has_rebooted;
};

const struct vt_agent_facts *vt_agent_facts(const struct vt_agent *agent);

/* `which` is as in the protocol, or NULL for all. The array owns its struct vt_agent_process.
 * `*all`, unless that is NULL, says whether the agent has left none out. */
GPtrArray *vt_agent_processes(struct vt_agent *agent, const char *which, bool *all);

/* The struct vt_agent_frame of a process's anonymous code, and of its private pages of files. */
GArray *vt_agent_frames(struct vt_agent *agent, int64_t pid);

/* These add rows to `table`, and return whether all have come. */
bool vt_agent_symbols(struct vt_agent *agent, const char *key, GString *table);
bool vt_agent_kernel_symbols(struct vt_agent *agent, bool loaded, GString *table);

/* Gives a module the symbols in such a table, which it spoils. */
void vt_agent_parse_symbols(char *table, struct vt_module *module);

/* Reads up to a page of a module's file, and returns how much. */
size_t vt_agent_code(struct vt_agent *agent, const char *key, uint64_t offset, uint8_t *page);

/* Where a module's file has its unwind table. Returns false if the agent does not say. */
bool vt_agent_unwind_extents(struct vt_agent *agent, const char *key,
                             struct vt_eh_frame_extents *extents);

/* As many of those bytes as come, which may be none. */
GBytes *vt_agent_unwind_table(struct vt_agent *agent, const char *key, uint64_t address,
                              size_t size_bytes);

/* Has the guest keep a log from now on, of its mappings too if `maps`, and reads the log's clock.
 */
bool vt_agent_watch(struct vt_agent *agent, bool maps, struct vt_clock_reading *reading);

/* These end the log. They add its records, and its struct vt_agent_change, and return whether all
 * have come. */
bool vt_agent_read_log(struct vt_agent *agent, bool named, struct vt_schedule *schedule);
bool vt_agent_read_changes(struct vt_agent *agent, GArray *changes);

/* For the array of changes. */
void vt_agent_change_clear(void *pointer);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_agent, vt_agent_free)
