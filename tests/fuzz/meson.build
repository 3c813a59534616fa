fuzz_shared = static_library(
  'fuzz-shared',
  'target.c',
  include_directories: top,
  dependencies: glib,
)
fuzz_targets = []
fuzz_agent = static_library(
  'fuzz-whole-agent',
  get_option('fuzzer') ? agent_sources : [],
  'tenant-world.c',
  c_args: ['-include', meson.current_source_dir() / 'tenant-world.h'],
  dependencies: host_dep,
)

foreach name : [
  'agent',
  'capture',
  'config',
  'elf',
  'events',
  'fleet',
  'flow',
  'guest',
  'perf',
  'profile',
  'qmp',
  'sieve',
  'tenant',
  'unwind',
  'words',
]
  # Without libFuzzer it is only compiled, so that the compiler and the linters see it.
  if get_option('fuzzer')
    fuzz_targets += executable(
      'fuzz-' + name,
      name + '.c',
      link_with: [fuzz_agent, fuzz_shared],
      dependencies: host_dep,
      link_args: '-fsanitize=fuzzer',
    )
  else
    static_library('fuzz-' + name, name + '.c', dependencies: host_dep)
  endif
endforeach

alias_target('fuzz-targets', fuzz_shared, fuzz_targets)
