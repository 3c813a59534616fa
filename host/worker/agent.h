#pragma once

/* The host's side of the guest agent's protocol. Replies are hostile: each takes bounded time and
 * memory. After one that is late or too long, every later request fails at once. */

#include "decoder/image/module.h"
#include "decoder/sideband/schedule.h"

struct vt_agent_map {
    uint64_t start, end, offset, bias;
    char *path, *build_id, *module; /* each may be NULL */
};

struct vt_agent_anchor {
    uint64_t gva, gpa;
};

struct vt_agent_process {
    int64_t pid;
    char *name;
    GArray *anchors, *maps;
};

struct vt_agent_limits {
    int hello_ms, reply_ms, total_ms;
};

typedef struct vt_agent vt_agent;

/* Says hello over `fd`, which stays the caller's. Never NULL: see vt_agent_trouble(). */
struct vt_agent *vt_agent_new(int fd, const struct vt_agent_limits *limits);
void vt_agent_free(struct vt_agent *agent);

/* The first thing that went wrong, with its fix; or NULL. */
const char *vt_agent_trouble(const struct vt_agent *agent);

/* 4 or 5; 0 if unknown. */
unsigned vt_agent_paging_levels(const struct vt_agent *agent);

/* As many as were reported. The array owns its struct vt_agent_process. */
GPtrArray *vt_agent_processes(struct vt_agent *agent);

/* Adds the symbols of the module with this key, or with NULL the kernel's. Returns whether all have
 * come. */
bool vt_agent_symbols(struct vt_agent *agent, const char *key, struct vt_module *module);

/* Reads up to a page of a module's file, and returns how much. */
size_t vt_agent_code(struct vt_agent *agent, const char *key, uint64_t offset, uint8_t *page);

/* Has the guest log its context switches from now on, and reads the log's clock. */
bool vt_agent_watch(struct vt_agent *agent, int64_t *now_ns);

/* Ends the log, and adds its records. */
void vt_agent_read_log(struct vt_agent *agent, bool named, struct vt_schedule *schedule);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_agent, vt_agent_free)
