libbpf = dependency('libbpf', version: '>=1.0', required: get_option('bpf'), include_type: 'system')
clang = find_program('clang', native: true, required: get_option('bpf'))

hv_sources += files('sampler.c')

if libbpf.found() and clang.found()
  # For a BPF target, clang does not look in Debian's folder of the kernel's asm/ headers.
  bpf_program = custom_target(
    input: 'program.bpf.c',
    output: 'program.bpf',
    depfile: 'program.bpf.d',
    command: [
      clang,
      ['-target', 'bpf', '-O2', '-g', '-ffreestanding', '-fno-stack-protector', '-Wall', '-Werror'],
      ['-fdebug-compilation-dir=.', '-I@SOURCE_ROOT@', '-idirafter', '/usr/include/x86_64-linux-gnu'],
      ['-idirafter', libbpf.get_variable('includedir')],
      ['-MD', '-MF', '@DEPFILE@', '-c', '@INPUT@', '-o', '@OUTPUT@'],
    ],
  )
  hv_deps += libbpf.partial_dependency(compile_args: true)
  hv_sources += files('copier.c')
  hv_sources += custom_target(
    input: bpf_program,
    output: 'program.c',
    command: [find_program('embed'), '@INPUT@', '@OUTPUT@'],
  )
else
  hv_sources += files('copier-absent.c')
endif
