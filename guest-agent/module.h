#pragma once

/* The ELF files that processes map as code. The host can name only these, so it cannot make the
 * agent read any other file. No file stays open between requests. */

#include "guest-agent/protocol.h"
#include "guest-agent/symtab.h"

#include <stdbool.h>
#include <sys/types.h>

struct mapping {
    pid_t pid;
    bool is_writable;
    uint64_t start, end, offset;
    const char *path;
};

/* What the kernel said of a file when it was mapped, `age_ns` ago. */
struct evidence {
    char build_id[41]; /* or, if that is empty: */
    uint64_t device, inode;
    int64_t age_ns;
};

struct module;

/* The module behind an executable mapping, or NULL if that is no ELF file. It lasts until the
 * next call. */
const struct module *module_of(const struct mapping *mapping);
/* The same for a mapping that may have gone, and its process too. */
const struct module *module_once_at(const struct mapping *mapping, const struct evidence *evidence);
const struct module *module_find(const char *key);

/* Tells of each known file that has been written in place since it was seen, and how long ago. */
void module_find_rewritten(void (*fn)(void *context, const char *path, int64_t age_ns),
                           void *context);

const char *module_key(const struct module *module);
/* In hex; empty if it has none. */
const char *module_build_id(const struct module *module);
/* How long ago its file was written. */
int64_t module_age_ns(const struct module *module);
bool module_bias(const struct module *module, const struct mapping *mapping, uint64_t *bias);

/* These return NULL, or the protocol's error code. */
const char *module_read_symbols(const struct module *module, struct symtab *table);
const char *module_read_code(const struct module *module, uint64_t offset, void *buffer,
                             size_t *size);

/* Its .eh_frame_hdr, and its .eh_frame. */
struct unwind_sections {
    struct {
        uint64_t address, size, offset;
    } all[2];
};

const char *module_find_unwind_sections(const struct module *module,
                                        struct unwind_sections *sections);
const char *module_read_unwind_table(const struct module *module, uint64_t address, void *buffer,
                                     size_t *size);
