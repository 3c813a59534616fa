hv_deps = [
  glib,
  json_c,
  dependency('libvirt', include_type: 'system').partial_dependency(compile_args: true),
  dependency('dl'),
  dependency('libxml-2.0', include_type: 'system'),
  dependency('libtraceevent', include_type: 'system'),
]

hv_sources = files(
  'error.c',
  'files.c',
  'load.c',
  'perf/clock.c',
  'perf/cpu-events.c',
  'perf/exit-counter.c',
  'perf/host-events.c',
  'perf/pt-event.c',
  'perf/pt-pmu.c',
  'perf/pt-usage.c',
  'perf/ring.c',
  'perf/tracepoints.c',
  'probe/host.c',
  'probe/verdict.c',
  'probe/vm.c',
  'tasks.c',
  'vm/attach.c',
  'vm/disks.c',
  'vm/domain.c',
  'vm/find.c',
  'vm/libvirt.c',
  'vm/qmp-vm.c',
  'vm/qmp.c',
  'vm/ram.c',
  'vm/socket.c',
  'vm/vm.c',
  'vm/watch.c',
)

hv_dep = declare_dependency(
  link_with: static_library('hv', hv_sources, include_directories: top, dependencies: hv_deps),
  include_directories: top,
  dependencies: hv_deps,
)
