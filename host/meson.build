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
  'cli/dump-calls.c',
  'cli/dump-instructions.c',
  'cli/dump-packets.c',
  'cli/dump.c',
  'cli/export.c',
  'cli/functions.c',
  'cli/import.c',
  'cli/list.c',
  'cli/progress.c',
  'cli/reading.c',
  'cli/record.c',
  'cli/report-json.c',
  'cli/report-text.c',
  'cli/report.c',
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
