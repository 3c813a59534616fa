#pragma once

/* Builds the image of a live guest: code from its RAM, and names from its agent. The functions come
 * in the order in which a recording calls them. */

#include "decoder/sideband/survey.h"
#include "host/worker/guest/copies.h"
#include "host/worker/guest/log.h"
#include "host/worker/guest/modules.h"
#include "host/worker/guest/snapshot.h"
#include "host/worker/link.h"

struct vt_guest_options {
    struct vt_agent *agent;
    const struct vt_worker_job *job;
    const struct vt_vcpu_id *vcpus;
    size_t n_vcpus;
    bool wants_all_maps;
    bool has_kernel_flow; /* the trace is to have all of it */
    const char *kallsyms; /* may be NULL */
    vt_read_page_fn *read;
    void (*read_row)(uint64_t gpa, size_t n_pages, uint8_t *pages); /* NULL to follow no boot */
    vt_read_pages_fn *read_pages;
    vt_digest_fn *digest;
    struct vt_shelf shelf;
};

typedef struct vt_guest vt_guest;

/* Starts the agent's log, and asks what runs now. Outside the scope, it asks and reads nothing. */
struct vt_guest *vt_guest_new(const struct vt_guest_options *options);
void vt_guest_free(struct vt_guest *guest);

/* It loads pages and symbols as they are wanted. */
struct vt_image *vt_guest_image(struct vt_guest *guest);

struct vt_modules *vt_guest_modules(struct vt_guest *guest);

/* NULL if there is none. */
struct vt_log *vt_guest_log(struct vt_guest *guest);

/* Every map of every process, and the kernel's, with the modules' symbols loaded. */
GArray *vt_guest_all_maps(struct vt_guest *guest);

/* The root was in use at `tsc`, a moment ago. */
void vt_guest_see_root(struct vt_guest *guest, uint64_t root, uint64_t tsc);

/* What surveys are to look for now. It lasts as long as the guest, and never changes; but a later
 * call may give another. */
const struct vt_watched *vt_guest_watched(struct vt_guest *guest);

/* Whether surveys are of use while the window is open. They may then be shown, in any order. */
bool vt_guest_wants_early_surveys(struct vt_guest *guest);
void vt_guest_see_survey(struct vt_guest *guest, const struct vt_survey *survey);

/* Whether it wants surveys or vt_guest_keep_up() then, or only the roots. */
bool vt_guest_works_in_window(struct vt_guest *guest);

/* Reads code that may not last, if that is due. Returns the microseconds until it is. Unless it
 * `may_copy`, that is only a boot's code. */
int64_t vt_guest_keep_up(struct vt_guest *guest, bool may_copy);

void vt_guest_end_window(struct vt_guest *guest, const struct vt_window *window);

/* If they are wanted, one for each chunk, and one vCPU's after the other's. */
bool vt_guest_wants_surveys(const struct vt_guest *guest);
void vt_guest_add_survey(struct vt_guest *guest, const struct vt_survey *survey);

/* In the place of surveys, where there is no trace. */
void vt_guest_add_visit(struct vt_guest *guest, unsigned vcpu, const struct vt_visit *visit);

/* Whether the trace or the agent has shown that. */
bool vt_guest_was_reset(const struct vt_guest *guest);

/* Gives the image its spaces, and the kernel's symbols. No gap ends after `lost_tsc`. */
void vt_guest_settle(struct vt_guest *guest, uint64_t lost_tsc);

/* After the decoding: says what is missing, with the fix. */
void vt_guest_warn(const struct vt_guest *guest, void (*warn)(const char *text));

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_guest, vt_guest_free)
