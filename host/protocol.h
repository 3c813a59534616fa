/* The daemon's protocol, on a Unix stream socket. Each direction carries one JSON object on each
 * line. A connection has one request, with "major", "minor" and "op", and "sudo_user" if it is
 * root's and has one. Unknown fields are ignored.
 *
 * The last reply has "done": true and the lower "minor"; after a failure also "error": {"status",
 * "message"}, where the status is the command's exit status. Replies before it have "event". Any
 * request may have "uri", which must then be the daemon's.
 *
 * list -> {vms: [...]}, as `list --json`
 * record {vm, window_ns, name?, scope?, vcpus?, only_function?, mode?, buffer_bytes?, when_full?,
 *         timing?, reason?, kallsyms?, over_budget?, surroundings?, without_pt?, command?,
 *         method?, rate_hz?}
 *     -> events "accepted" {session}, "queued", "opened" {vm}, "warning" {text} and "closed"
 *     {raw_bytes, mode, scope, ended_early}; then {capture: {...}}, with the capture's descriptor
 *     (SCM_RIGHTS). Any further line from the client, or its leaving, ends the window early.
 * sessions -> {sessions: [...]}          stop {name}
 * top {vm?, reason?} -> an event "reading", as in host/gauge/gauge.h; and another for each further
 *     line from the client, until it leaves
 * history {vm, since_s, until_s, reason?} -> as vt_history_db_read() in host/history/database.h
 * watch {vm, when?, max?, cooldown_ns?, expires_unix_s?, window_ns?, scope?, buffer_bytes?,
 *        reason?}
 *     -> event "accepted"; then {watch: {...}}, once its ring has been gauged or has to wait
 * watches -> {watches: [...]}            unwatch {watch or vm} -> {removed: [...]}
 * snapshot {vm, reason?} -> event "accepted"; then {capture}, with its descriptor
 * budget -> as `budget --json`
 * rounds {vm} -> {vm, uuid, captures: [...]}, once the VM's open round of profiling is stored too
 * read-rounds {ids: [...]} -> an event "round" with the first one's descriptor, or with {missing:
 *     {error}}; and the same for the next at each further line from the client, which must have
 *     read the reply before. They are rounds of one VM and one scope.
 * captures {rounds?} -> {captures: [...], stray_files?: [...]}
 * get {id} -> {capture}, with its descriptor
 * remove {id}                            keep {id, keep}
 * pause                                  resume
 * reload -> {files, warnings}, once the configuration is in force
 *
 * The hook sends datagrams to a socket of its own: libvirt's operation, a space, and the domain's
 * name.
 */
#pragma once

#define VT_DAEMON_MAJOR 1
#define VT_DAEMON_MINOR 2

#define VT_OP_READ_ROUNDS "read-rounds"
#define VT_MAX_ROUNDS_OF_READ 4096

#define VT_RUNTIME_FOLDER "/run/virt-trace"
#define VT_RUNTIME_VARIABLE "VIRT_TRACE_RUNTIME_DIR"
#define VT_DAEMON_SOCKET "socket"
#define VT_HOOK_SOCKET "hook"

#define VT_HOOK_MAX_BYTES 1024
