subdir('programs')

# The benchmarks use the random machine too.
support_dep = declare_dependency(
  link_with: static_library(
    'support',
    'support/decode.c',
    'support/encoder.c',
    'support/fake-host.c',
    'support/fixtures.c',
    'support/machine.c',
    'support/peer.c',
    'support/stepper.c',
    'support/tenants.c',
    dependencies: host_dep,
  ),
  compile_args: '-DVT_COMPAT_FOLDER="@0@"'.format(meson.project_source_root() / 'tests/compat'),
  dependencies: [host_dep, stepped_dep],
)

# Each test file is one program: it defines vt_test_suite(), and main.c runs that.
unit_main = static_library('unit-main', 'main.c', include_directories: top, dependencies: check)

# The agent's code, which opens the files that a test makes up.
agent_dep = declare_dependency(
  sources: agent_sources,
  include_directories: top,
  link_args: '-Wl,--wrap=fopen64',
  dependencies: [glib, json_c, libelf],
)

foreach path : [
  'decoder/align',
  'decoder/calls',
  'decoder/code-rows',
  'decoder/damage',
  'decoder/diff',
  'decoder/events',
  'decoder/executed-code',
  'decoder/flow',
  'decoder/guest-clock',
  'decoder/instruction',
  'decoder/kallsyms',
  'decoder/kernel-events',
  'decoder/merge',
  'decoder/module-kallsyms',
  'decoder/paging',
  'decoder/patches',
  'decoder/profile',
  'decoder/root-owners',
  'decoder/sample-rows',
  'decoder/sieve',
  'decoder/spin',
  'decoder/stack',
  'decoder/survey',
  'decoder/unwind',
  'decoder/unwind-kernel',
  'decoder/writer',
  'guest-agent/modules',
  'host/agent',
  'host/backlog',
  'host/backoff',
  'host/boot',
  'host/cache',
  'host/clock',
  'host/config',
  'host/confine',
  'host/contention',
  'host/copies',
  'host/duty',
  'host/fleet',
  'host/forecast',
  'host/gauge',
  'host/guest',
  'host/history',
  'host/inventory',
  'host/kernel-code',
  'host/method',
  'host/plan',
  'host/planner',
  'host/sampled-stacks',
  'host/sampled-analyses',
  'host/sampling',
  'host/scheduler',
  'host/spool',
  'host/store',
  'host/timeline',
  'host/trigger',
  'host/user-code',
  'hv/load',
  'hv/nesting',
  'hv/probe',
  'hv/qmp',
  'hv/ram',
  'hv/tasks',
  'hv/vcpus',
]
  name = path.replace('/', '-')
  subject = path.startswith('guest-agent/') ? agent_dep : support_dep
  test(
    name,
    executable(name, path + '.c', link_with: unit_main, dependencies: [check, subject]),
    env: {
      'CK_XML_LOG_FILE_NAME': meson.project_build_root() / 'meson-logs' / 'check-' + name + '.xml',
      'G_SLICE': 'always-malloc',
      'UBSAN_OPTIONS': 'halt_on_error=1:print_stacktrace=1',
    },
    depends: stepped_programs,
    suite: 'unit',
    timeout: 600,
    # The longest starts first, so that the others run beside it.
    priority: name == 'host-planner' ? 1 : 0,
  )
endforeach
