#pragma once

/* Private to this folder. A stream's times may not go back. But a thread's frames can prove to have
 * ended when its vCPU has long run others: at the end of the trace, or after a gap. Such events are
 * gathered here, and each few megabytes of them are sorted into a stream of their own. */

#include "decoder/export/ctf/stream.h"

typedef struct vt_ctf_backlog vt_ctf_backlog;

struct vt_ctf_backlog *vt_ctf_backlog_new(struct vt_ctf_streams *streams);

/* Writes what is left. */
void vt_ctf_backlog_close(struct vt_ctf_backlog *backlog);

/* Of the stream that the next event will go to. */
uint32_t vt_ctf_backlog_stream_id(struct vt_ctf_backlog *backlog);

/* Events of one time keep their order, within a stream. */
void vt_ctf_backlog_add(struct vt_ctf_backlog *backlog, uint64_t ns, const GString *bytes);

G_DEFINE_AUTOPTR_CLEANUP_FUNC(vt_ctf_backlog, vt_ctf_backlog_close)
