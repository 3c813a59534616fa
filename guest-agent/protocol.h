/* The protocol between the host and virt-trace-agent. docs/guest-agent.md has examples.
 *
 * Framing. Each direction carries one JSON object per line. Blank lines and lines that do not
 * parse are ignored, and every reply starts with a newline, so a client that connects in the
 * middle of someone else's exchange sends a newline and skips replies until it sees its own id.
 *
 * A request has "id" (an integer, echoed) and "op". A failure is
 *     {"id", "error": {"code", "message"}}
 * Unknown fields are ignored. Addresses, sizes and offsets are hex strings with 0x. A long result
 * comes in pages: repeat the request with "cursor" set to the reply's "next" (an opaque integer)
 * until a reply has no "next".
 *
 * Names are the guest's bytes, with control characters, backslashes and invalid UTF-8 written as
 * \xNN. The host must not rely on that, nor on anything else here: the guest can replace the agent.
 *
 * hello {major, minor}
 *     -> {major, minor, version, kernel, boot_id, paging_levels, anchors, withholds_names,
 *         withholds_files, apic_ids}
 *     minor is the lower of the two sides'. anchors is false when the agent is not allowed to see
 *     page frame numbers. If it withholds names, those of processes and threads are null or empty,
 *     and so are all maps. apic_ids has the id of each CPU, or null for one that is offline.
 *
 * processes {pids?, which?, cursor?}
 *     -> {processes: [{pid, start_ticks, age_ns, name, cgroup, perf_map?, began_ns, ended_ns,
 *                      anchors: [[gva, gpa], ...], maps: [MAP, ...], maps_truncated?}], all?,
 * next?} User processes by rising pid: those in pids, or those that which (below) picks, or all.
 * Each was read between two times of the log's clock. Anchors are private pages: page tables that
 *     translate them the same way are the process's. perf_map is a module that names its anonymous
 *     code.
 *
 *     MAP is {start, end, offset, path, build_id, bias, module, anonymous?, writable?, private?,
 *     written_ns?}, an executable mapping. path, build_id, bias and module may be null. A symbol's
 *     address is its value plus bias, modulo 2^64. module names the file in "symbols" and "code",
 *     for as long as the agent can open it. One that starts with "b-" stands for the same symbols
 *     for good. From version 1.1: private says that the process has its own copy of some pages of
 *     the file, and written_ns when the file was last written, if that was since the log began.
 *
 * frames {pid, cursor?} -> {table: "GVA GPA\n...", next?}
 *     The pages of its anonymous code, and its own copies of pages of files, that are in RAM; in
 *     hex without 0x.
 *
 * symbols {module, cursor?} -> {table: "ADDR SIZE NAME\n...", next?}
 *     Functions by rising address, in hex without 0x; rows never overlap. NAME may hold spaces, and
 *     is empty for a function known only from its unwind information.
 *
 * kernel-symbols {loaded?, cursor?} -> {table: "ADDR SIZE NAME[\tMODULE]\n...", next?}
 *     The kernel's own, which last as long as its boot_id; or with loaded, those of its modules,
 *     BPF programs and trampolines.
 *
 * code {module, offset, size} -> {data: base64}
 *     Bytes of the module's file, all within the pages of one executable segment. Fewer come back
 *     where those pages or the file end.
 *
 * unwind {module} -> {index, index_size, table, table_size}
 * unwind {module, address, size} -> {data: base64}
 *     From version 1.1. Where the module's file has .eh_frame_hdr and .eh_frame, by its own
 *     addresses; a size is 0 if it has none. Or bytes of one of those, and fewer where it ends.
 *
 * watch {maps?} -> {now_ns, tsc, tsc_span, began_ns, boot_id}
 *     Starts a log, unless one is running, and reads the log's clock within tsc_span ticks after
 *     the TSC read tsc. If maps is false, no mappings are logged. The next hello, or the end of the
 *     connection, drops the log. began_ns is when the log began.
 *
 * log {names?, cursor?} -> {table: "TYPE CPU NS SPAN PID TID OTHER_PID OTHER_TID NAME\n...", next?}
 *     Ends the log and gives what the threads did, in decimal. Each CPU's rows are in order; the
 *     types are below, and one that is unknown is skipped. If names is false, every NAME is empty.
 *
 * changes {cursor?} -> {changes: [{type, ns, ...}], next?}
 *     Ends the log and gives how code changed, in no order. The types are below.
 */
#pragma once

#define VT_AGENT_PORT_NAME "org.virt-trace.agent.0"

#define VT_AGENT_MAJOR 1
#define VT_AGENT_MINOR 1

/* No reply is longer, newlines included. */
#define VT_AGENT_MAX_LINE_BYTES (1 << 20)
/* A longer request is ignored. */
#define VT_AGENT_MAX_REQUEST_BYTES (64 << 10)
/* A longer name or path is cut short. */
#define VT_AGENT_MAX_NAME_BYTES 4096
/* A module key is shorter than this, and made of [0-9a-z-]. */
#define VT_AGENT_MAX_MODULE_KEY_BYTES 136
#define VT_AGENT_MAX_CODE_BYTES (64 << 10)
#define VT_AGENT_MAX_ANCHORS 8
#define VT_AGENT_MAX_CPUS 4096
#define VT_AGENT_PAGE_BYTES 4096

#define VT_AGENT_OP_HELLO "hello"
#define VT_AGENT_OP_PROCESSES "processes"
#define VT_AGENT_OP_SYMBOLS "symbols"
#define VT_AGENT_OP_KERNEL_SYMBOLS "kernel-symbols"
#define VT_AGENT_OP_CODE "code"
#define VT_AGENT_OP_UNWIND "unwind"
#define VT_AGENT_OP_WATCH "watch"
#define VT_AGENT_OP_LOG "log"
#define VT_AGENT_OP_CHANGES "changes"
#define VT_AGENT_OP_FRAMES "frames"

/* The processes that have run since the log began; all, if the log cannot tell. */
#define VT_AGENT_WHICH_RAN "ran"
/* The same, but all if there are few. */
#define VT_AGENT_WHICH_LIKELY "likely"
/* Those that have run, are older than the log, and have not been described since it began. */
#define VT_AGENT_WHICH_NEW "new"

/* Process pid has made a mapping, which has the fields of a MAP. */
#define VT_AGENT_CHANGE_MAP "map"
/* The kernel's code from start to end has changed; old and new, in base64, have what is known. */
#define VT_AGENT_CHANGE_KERNEL "kernel"
/* The file at path, which a description had, was written in place. */
#define VT_AGENT_CHANGE_FILE "file"

#define VT_AGENT_LASTING_MODULE "b-"

/* The task came in at NS; the other had gone out SPAN before, to wait or to end. */
#define VT_AGENT_LOG_SWITCH 's'
/* The same, where the other could have run on. */
#define VT_AGENT_LOG_PREEMPT 'p'
/* The task was running. */
#define VT_AGENT_LOG_RUNNING 'r'
/* The other has made the task. */
#define VT_AGENT_LOG_FORK 'f'
/* The other, which is running, has named the task. */
#define VT_AGENT_LOG_RENAME 'c'
/* The task runs a new program of that name. */
#define VT_AGENT_LOG_EXEC 'e'
/* Rows of this CPU are missing before NS. */
#define VT_AGENT_LOG_LOST 'l'
/* The task had this name when the log ended. */
#define VT_AGENT_LOG_NAME 'n'

#define VT_AGENT_ERROR_UNKNOWN_OP "unknown-op"
/* A field is missing, or has the wrong type or range. */
#define VT_AGENT_ERROR_BAD_REQUEST "bad-request"
/* The major versions differ. */
#define VT_AGENT_ERROR_VERSION "version"
/* The kernel shows its addresses as zero. */
#define VT_AGENT_ERROR_HIDDEN "hidden"
/* No reply to "processes" gave that key, or the agent has forgotten it. */
#define VT_AGENT_ERROR_UNKNOWN_MODULE "unknown-module"
/* The module's file was deleted or changed, and no process is known to map it still. */
#define VT_AGENT_ERROR_GONE "gone"
/* The offset is outside the module's executable segments, or the address outside its unwind table.
 */
#define VT_AGENT_ERROR_NOT_CODE "not-code"
/* The table would take too much of the guest's memory. */
#define VT_AGENT_ERROR_TOO_LARGE "too-large"
/* The tenant's configuration forbids it. */
#define VT_AGENT_ERROR_WITHHELD "withheld"
/* Anything else; the message says what. */
#define VT_AGENT_ERROR_FAILED "failed"
