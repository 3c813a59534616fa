#pragma once

/* Follows the host's VMs: libvirt's by its events, and others by their QMP sockets. Whatever may
 * block does so in threads of its own, so a libvirtd or a QEMU that hangs delays nothing else. */

#include "hv/vm/vm.h"

enum vt_news_kind {
    VT_NEWS_ALL,     /* `vms` has all of libvirt's domains; NULL if it cannot be reached */
    VT_NEWS_CHANGED, /* `vms` has that one, or none if it has gone */
    VT_NEWS_STARTED, /* the same, and it has just been started, restored or migrated here */
    VT_NEWS_LEAVING, /* the same, and it is being migrated away */
    VT_NEWS_ALARM,   /* it has raised `alarm`; there are no `vms` */
};

#define VT_ALARM_PANIC "panic"
#define VT_ALARM_WATCHDOG "watchdog"

struct vt_news {
    enum vt_news_kind kind;
    const char *key;     /* of one VM: its UUID, or qmp:SOCKET */
    GPtrArray *vms;      /* they hold no connection, and so serve for their facts only */
    const char *trouble; /* why libvirt cannot be reached */
    const char *alarm;
};

/* Called in GLib's main context. It may take VMs out of the array. */
typedef void vt_news_fn(void *context, const struct vt_news *news);

struct vt_watch;

/* It lasts as long as the process. `uri` must be local. The calling thread must be the one that
 * runs the main context. */
struct vt_watch *vt_watch_start(const char *uri, vt_news_fn *fn, void *context);

/* Asks for news of all domains. */
void vt_watch_refresh(struct vt_watch *watch);

/* Asks for news of one, by its name. */
void vt_watch_look_at(struct vt_watch *watch, const char *name, bool has_started);

/* Asks for news of a QMP socket, unless it is still to come from the last time. */
void vt_watch_look_at_socket(struct vt_watch *watch, const char *path, bool has_started);
