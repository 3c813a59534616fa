# Programs for the guests. They are built the same whatever the build's own options.
guest = {
  'include_directories': top,
  'override_options': ['b_sanitize=none', 'optimization=2'],
}
static = ['-static', '-no-pie']

exact_library = shared_library('exact', 'programs/exact-library.c', kwargs: guest)
exact_static = executable(
  'exact-static',
  'programs/exact.c',
  'programs/exact-library.c',
  link_args: static,
  kwargs: guest,
)
lab_tools = [
  exact_static,
  custom_target(
    input: exact_static,
    output: 'exact-stripped',
    command: [find_program('strip'), '@INPUT@', '-o', '@OUTPUT@'],
    build_by_default: true,
  ),
  shared_library('red', 'programs/plugin.c', c_args: ['-DSTEP=red_step', '-DVARIANT=0'], kwargs: guest),
  shared_library('blue', 'programs/plugin.c', c_args: ['-DSTEP=blue_step', '-DVARIANT=1'], kwargs: guest),
  executable(
    'caller',
    'programs/caller.c',
    c_args: ['-fno-stack-protector'],
    link_args: static + ['-nostdlib'],
    kwargs: guest,
  ),
  executable(
    'framed',
    'programs/framed.c',
    'programs/framed-start.S',
    c_args: ['-fno-omit-frame-pointer', '-fno-pie', '-mcmodel=kernel', '-fno-stack-protector'],
    link_args: static + ['-nostdlib', '-Wl,--build-id=none', '-T', meson.current_source_dir() / 'programs/framed.ld'],
    link_depends: 'programs/framed.ld',
    kwargs: guest,
  ),
  executable('replica', 'programs/replica.c', pie: true, kwargs: guest),
  executable('loader', 'programs/loader.c', kwargs: guest),
  executable('faults', 'programs/faults.c', dependencies: dependency('threads'), kwargs: guest),
  executable('generated', 'programs/generated.c', link_args: static, kwargs: guest),
  executable(
    'narrow',
    'programs/narrow.c',
    c_args: ['-m32', '-fno-pie', '-fno-stack-protector'],
    link_args: static + ['-m32', '-nostdlib', '-Wl,--entry=narrow_start'],
    kwargs: guest,
  ),
  executable('exact-pie', 'programs/exact.c', link_with: exact_library, pie: true, kwargs: guest),
  executable('helper', 'programs/helper.c', link_args: static, kwargs: guest),
  executable('nest', 'programs/nest.c', link_args: static, kwargs: guest),
  executable('shuffle', 'programs/shuffle.c', link_args: static, kwargs: guest),
  executable('phased', 'programs/phased.c', link_args: static, kwargs: guest),
  executable('patched', 'programs/patched.c', link_args: static, kwargs: guest),
  executable(
    'patched-two',
    'programs/patched.c',
    c_args: '-DFIRST_TARGET="patched_two"',
    link_args: static,
    kwargs: guest,
  ),
  executable(
    'sampled',
    'programs/sampled.c',
    c_args: '-fomit-frame-pointer',
    link_with: shared_library('sampled', 'programs/sampled-library.c', kwargs: guest),
    dependencies: dependency('threads'),
    kwargs: guest,
  ),
  executable('steady', 'programs/steady.c', kwargs: guest),
  executable('unruly', 'programs/unruly.c', kwargs: guest),
  custom_target(
    input: 'programs/looping.S',
    output: 'looping',
    command: [
      cc.cmd_array(),
      ['-m32', '-nostdlib', static, '-Wl,-n,-Ttext=0x100000,--build-id=none,-z,noexecstack'],
      ['-o', '@OUTPUT@', '@INPUT@'],
    ],
    build_by_default: true,
  ),
  executable('requests', 'programs/requests.c', kwargs: guest),
  executable('mapped', 'programs/mapped.c', link_args: static, kwargs: guest),
  executable('keep-tracing', 'tools/keep-tracing.c', kwargs: guest),
  executable('ask', 'tools/ask.c', link_args: static, kwargs: guest),
  executable('compare-flow', 'tools/compare-flow.c', 'tools/exec-log.c', dependencies: decoder_dep),
]

lttng_ust = dependency('lttng-ust', required: false, include_type: 'system')
if lttng_ust.found()
  lab_tools += executable('beacon', 'tools/beacon.c', dependencies: lttng_ust)
endif

if add_languages('cpp', required: false, native: false)
  lab_tools += executable(
    'stacks',
    'programs/stacks.cpp',
    # GCC will not combine thunks with CET.
    cpp_args: ['-std=gnu++17', '-fcf-protection=none'],
    link_with: exact_library,
    dependencies: dependency('threads'),
    kwargs: guest,
  )
endif

# Name, the constant in its code, where its text starts, and where its mark lies.
foreach twin : [
  ['castor', '0x1111222233334441', '0x400000', '0x10000000'],
  ['pollux', '0x5555666677778882', '0x400000', '0x20000000'],
  ['stranger', '0x7a3c9e1f5b2d8463', '0x50000000', '0x58000000'],
]
  lab_tools += executable(
    twin[0],
    'programs/twin.c',
    c_args: ['-DTWIN=' + twin[0], '-DMARK=' + twin[1] + 'ul'],
    link_args: static + ['-Wl,-Ttext-segment=' + twin[2], '-Wl,--section-start=.mark=' + twin[3]],
    kwargs: guest,
  )
endforeach
