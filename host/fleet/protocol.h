/* The fleet's protocol, on NATS JetStream. Each message is a JSON object with "major" and "minor".
 * Unknown fields and states are ignored, and a newer peer must keep to the minor that the other has
 * shown. A VM goes by its key: its UUID, or else its name. Who has sent a message is known from its
 * subject, which the server's permissions guard, and never from its body.
 *
 * vt.host.HOST            {version, spare_bytes, paused,
 *                          vms: [{name, uuid, allow, spare_percent, traced_unix_s, labels}]}
 *     The host's roster. It is sent when it changes, and each VT_FLEET_HEARTBEAT_S.
 * vt.label.HASH.HOST      {}
 *     The host has, or lately had, a VM with that label; see vt_label_subject().
 * vt.request.ID.head      {document, user, matches, made_unix_ns, start_unix_ns, deadline_unix_ns,
 *                          rounds, plan, parts}
 * vt.request.ID.PLAN.N    {targets: [{host, vm, name, round}]}
 * vt.request.ID.sent      {}
 *     All its orders are stored. From here on, it is accepted.
 * vt.request.ID.end       {rounds, settled}
 *     A profile has needed only so many.
 * vt.alert.HASH, vt.cooldown.HASH   {request}
 * vt.order.HOST           {request, action: "trace" | "skip", host, round, vms: [KEY],
 *                          start_unix_ns, deadline_unix_ns, window_ns, snapshot, surroundings,
 *                          scope?, reason?, user?}
 *     The subject has no more to it, since a filter without wildcards costs the server far less.
 *     It stays until the host has stored a result for each VM. Another for the same round moves its
 *     start forward or calls it off, if it has not begun.
 * vt.result.ID.status.HOST    {state, vms?: [KEY], error?: {status, message},
 *                              capture?: {id, sha256, scope, ended_early, size_bytes,
 *                                         start_unix_ns, window_ns}}
 *     Without "vms", it is about an order that could not be read. A VM's states may repeat and come
 *     in any order: "accepted" or "recording" never undoes an end.
 * vt.result.ID.summary.HOST   {vm, scope, instructions, self_ns, coverage, decode_errors, no_flow,
 *                              time: {guest, hypervisor, waiting, throttled, blocked, halted},
 *                              findings: [{kind, share}],
 *                              functions: [[name, module, instructions, self_ns, calls]], samples?}
 *     With "samples", instructions and calls are null, and no_flow says why.
 * vt.fetch.HOST           {request, vm, offset, user?} -> {size_bytes, sha256} or {error}
 *     A request and its reply, which is followed by a newline and bytes of the capture.
 */
#pragma once

#define VT_FLEET_MAJOR 1
#define VT_FLEET_MINOR 0

#define VT_FLEET_HEARTBEAT_S 60
#define VT_FLEET_DAY_S 86400

/* How long requests and results are kept. */
#define VT_FLEET_MEMORY_S (7 * VT_FLEET_DAY_S)

#define VT_FLEET_MAX_DEADLINE_S VT_FLEET_DAY_S
#define VT_FLEET_MAX_WINDOW_S 3600
#define VT_FLEET_MAX_REASON_BYTES 2048
#define VT_FLEET_MAX_ORDER_VMS 1024
#define VT_FLEET_MAX_ROUNDS 16

/* NATS's default for max_payload, less room for headers. */
#define VT_FLEET_MAX_BYTES (1000u << 10)
#define VT_FLEET_MAX_ORDER_BYTES (300u << 10)
#define VT_FLEET_MAX_SUMMARY_BYTES (256u << 10)
#define VT_FLEET_MAX_FETCH_BYTES (4u << 10)
#define VT_FLEET_MAX_VALUES 100000

#define VT_FLEET_MAX_FINDINGS 8

#define VT_STATE_ACCEPTED "accepted"
#define VT_STATE_RECORDING "recording"
#define VT_STATE_DONE "done"
#define VT_STATE_REFUSED "refused"
#define VT_STATE_FAILED "failed"
#define VT_STATE_SKIPPED "skipped"
