host_sources += files(
  'host-events.c',
  'method.c',
  'pt/duty.c',
  'pt/hotplug.c',
  'pt/mode.c',
  'pt/nesting.c',
  'pt/plan.c',
  'pt/pt.c',
  'pt/source.c',
  'pt/thinner.c',
  'pt/window.c',
  'sample/sample.c',
)
