# Tests step through these, so they are built the same way whatever the build's own options are.
stepped_programs = []
foreach name, option : {'plain': '-fomit-frame-pointer', 'framed': '-fno-omit-frame-pointer'}
  stepped_programs += custom_target(
    input: 'calls.c',
    output: name,
    command: [cc.cmd_array(), '-O2', option, '-o', '@OUTPUT@', '@INPUT@'],
    build_by_default: true,
  )
endforeach

go = find_program('go', required: false)
if go.found()
  stepped_programs += custom_target(
    input: 'calls.go',
    output: 'go',
    command: [go, 'build', '-o', '@OUTPUT@', '@INPUT@'],
    env: {'GOCACHE': meson.current_build_dir() / 'go-cache', 'CGO_ENABLED': '0'},
    build_by_default: true,
  )
endif

stepped_dep = declare_dependency(
  compile_args: [
    '-DVT_STEPPED_FOLDER="@0@"'.format(meson.current_build_dir()),
    '-DVT_HAS_GO=@0@'.format(go.found().to_int()),
  ],
)
