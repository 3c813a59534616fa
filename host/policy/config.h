#pragma once

/* The host's configuration. docs/configuration.md describes each key. */

#include "host/error.h"
#include "host/policy/target.h"
#include "host/policy/words.h"

#define VT_CONFIG_FOLDER "/etc/virt-trace"

/* Each includes those before it. */
enum vt_allow {
    VT_ALLOW_NONE,
    VT_ALLOW_HOST,
    VT_ALLOW_KERNEL,
    VT_ALLOW_ALL,
};

extern const char *const vt_allow_names[];

enum vt_key {
    /* Of [host]. */
    VT_KEY_MEMORY,
    VT_KEY_DEFAULT_ALLOW,
    VT_KEY_REQUIRE_REASON,
    VT_KEY_MIN_FREE,
    VT_KEY_MAX_AGE,
    VT_KEY_STORE_DIR,
    VT_KEY_AUDIT_LOG,
    VT_KEY_QMP_SOCKETS,
    VT_KEY_METRICS,
    VT_KEY_STORE_RATE,
    VT_KEY_SAMPLE,
    VT_KEY_SLOT,
    VT_KEY_ROUND,
    VT_KEY_PT_COST,
    VT_KEY_SWITCH_COST,
    /* Of any section. */
    VT_KEY_STORE,
    VT_KEY_OVERHEAD,
    /* Of [vm] and [project]. */
    VT_KEY_ALLOW,
    VT_KEY_EXPIRES,
    VT_KEY_ON_START,
    VT_KEY_WEIGHT,
    VT_KEY_PROFILE,
    VT_KEY_METHOD,
    /* Of those, and of [fleet]. */
    VT_KEY_GROUPS,
    VT_KEY_LABELS,
    /* Of [fleet]. */
    VT_KEY_SERVERS,
    VT_KEY_NAME,
    VT_KEY_REPLICAS,
    VT_KEY_USER,
    VT_KEY_PASSWORD_FILE,
    VT_KEY_CREDENTIALS,
    VT_KEY_TLS_CA,
    VT_KEY_TLS_CERT,
    VT_KEY_TLS_KEY,
    VT_N_KEYS,
};

#define VT_NEVER INT64_MAX

struct vt_value {
    char *text;     /* NULL if it is not set */
    int64_t number; /* bytes, nanoseconds, Unix seconds, millionths, or a choice */
};

/* A [vm ...] or a [project ...]. */
struct vt_section {
    GArray *targets;        /* struct vt_target */
    struct vt_target whole; /* all of the list, as one name: that may have spaces */
    char *place;            /* "FILE, line N" */
    struct vt_value values[VT_N_KEYS];
};

static inline const struct vt_target *vt_section_target(const struct vt_section *section,
                                                        unsigned index)
{
    return &g_array_index(section->targets, struct vt_target, index);
}

struct vt_config {
    struct vt_value host[VT_N_KEYS]; /* with the defaults */
    struct vt_value fleet[VT_N_KEYS];
    GPtrArray *sections; /* the others, in order */
    GPtrArray *files, *warnings;
    struct vt_policy_state *state;

    /* What could be read of newer files that have an error, or NULL. It can only restrict. */
    struct vt_config *pending;
};

typedef struct vt_config vt_config;

/* Reads one file; or with NULL those in VT_CONFIG_FOLDER, where there need be none. An error names
 * the file and the line. */
struct vt_config *vt_config_read(const char *path, GError **error);
void vt_config_free(struct vt_config *config);

/* For when vt_config_read() has failed: from now on, no grant is wider than the files would give
 * without their errors. A section with an error keeps the keys that it had. */
void vt_config_tighten(struct vt_config *in_force, const char *path);

/* Has a new configuration remember what the one that it replaces does. */
void vt_config_inherit(struct vt_config *config, const struct vt_config *old);

const char *vt_key_name(enum vt_key key);
bool vt_key_is_allow(enum vt_key key);

/* The words that its numbers stand for; NULL if it has none. */
const char *const *vt_key_choices(enum vt_key key);

bool vt_key_is_number(enum vt_key key);
bool vt_key_can_restrict(enum vt_key key);

/* Whether a value allows less than another of its key could. */
bool vt_value_restricts(enum vt_key key, const struct vt_value *value);

/* Gives the value its text, as if a file had that. */
bool vt_key_parse(enum vt_key key, const char *text, struct vt_value *value, GError **error);

/* The texts of [fleet], by their keys' names. There is always a "name". */
json_object *vt_config_fleet(const struct vt_config *config);

/* The paths that match qmp-sockets now. */
char **vt_config_qmp_sockets(const struct vt_config *config);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_config, vt_config_free)
