host_deps = [
  hv_dep,
  decoder_dep,
  dependency('libseccomp', include_type: 'system'),
  dependency('threads'),
  cc.find_library('m'),
]

host_sources = files(
  'cli/agent.c',
  'cli/cli.c',
  'cli/doctor.c',
  'cli/functions.c',
  'cli/import.c',
  'cli/list.c',
  'cli/read/dump-calls.c',
  'cli/read/dump-instructions.c',
  'cli/read/dump-packets.c',
  'cli/read/dump.c',
  'cli/read/export.c',
  'cli/read/progress.c',
  'cli/read/reading.c',
  'cli/read/report-json.c',
  'cli/read/report-text.c',
  'cli/read/report.c',
  'cli/record.c',
  'cli/values.c',
  'session/plan.c',
  'session/session.c',
  'session/source.c',
  'session/spool.c',
  'session/timeline.c',
  'session/track.c',
  'worker/agent.c',
  'worker/confine.c',
  'worker/guest.c',
  'worker/kernel-names.c',
  'worker/link.c',
  'worker/main.c',
  'worker/supervisor.c',
  'worker/tables.c',
  'worker/threads.c',
)

host_dep = declare_dependency(
  link_with: static_library('host', host_sources, dependencies: host_deps),
  dependencies: host_deps,
)

virt_trace = executable('virt-trace', 'cli/main.c', dependencies: host_dep, install: true)
