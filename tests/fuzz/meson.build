fuzz_shared = static_library(
  'fuzz-shared',
  'target.c',
  include_directories: top,
  dependencies: glib,
)
fuzz_targets = []

foreach name : [
  'agent',
  'capture',
  'config',
  'elf',
  'fleet',
  'flow',
  'guest',
  'perf',
  'qmp',
  'sieve',
  'words',
]
  # Without libFuzzer it is only compiled, so that the compiler and the linters see it.
  if get_option('fuzzer')
    fuzz_targets += executable(
      'fuzz-' + name,
      name + '.c',
      objects: name == 'elf' ? agent.extract_objects('elf-symbols.c', 'symtab.c', 'util.c') : [],
      link_with: fuzz_shared,
      dependencies: host_dep,
      link_args: '-fsanitize=fuzzer',
    )
  else
    static_library('fuzz-' + name, name + '.c', dependencies: host_dep)
  endif
endforeach

alias_target('fuzz-targets', fuzz_shared, fuzz_targets)
