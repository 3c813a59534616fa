# Without libFuzzer it is only compiled, so that the compiler and the linters see it.
if get_option('fuzzer')
  executable('fuzz-flow', 'flow.c', dependencies: decoder_dep, link_args: '-fsanitize=fuzzer')
else
  static_library('fuzz-flow', 'flow.c', dependencies: decoder_dep)
endif
