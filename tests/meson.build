subdir('unit')
subdir('fuzz')
subdir('fleet')
subdir('service')
subdir('replay')

if not sanitized
  subdir('lab')
  subdir('bench')
endif

# Debian's own Python, which has pytest. Tests that mostly wait get more workers than there are
# cores. The tests of one file stay together where they share a browser or a CPU.
python = find_program('/usr/bin/python3', required: false)
pytest_runs = {
  'cli': ['cli', '-n', 'auto', '--maxprocesses', '4', '--dist', 'loadfile'],
  'service': ['service', '-n', '3', '--dist', 'loadfile'],
  'fleet': ['fleet', '-n', '4'],
}
# The replay's tests of memory need a build without sanitizers, which `make check` has for the lab.
foreach suite : sanitized ? ['service'] : ['lab', 'full']
  pytest_runs += {suite + '-replay': ['replay']}
endforeach
if not sanitized
  on_other_kernels = ['-m', 'kernels']
  pytest_runs += {
    'lab': ['lab', '-m', 'not full'],
    'lab-guests-6.1': ['lab', '-m', 'basic and not full', '--kernel', '6.1'],
    'full': ['lab', '--large-captures'],
  }
  foreach series : ['5.10', '6.1', 'latest']
    pytest_runs += {'full-guests-' + series: ['lab', on_other_kernels, '--kernel', series]}
  endforeach
  foreach series : ['6.12', 'latest']
    pytest_runs += {'full-host-' + series: ['lab', on_other_kernels, '--host-kernel', series]}
  endforeach
endif

foreach name, selection : python.found() ? pytest_runs : {}
  suite = name.split('-')[0]
  report = meson.project_build_root() / 'meson-logs' / 'pytest-' + name + '.xml'
  test(
    name,
    python,
    args: ['-B', '-m', 'pytest', '--junit-xml', report, selection],
    env: {'VT_BUILD': meson.project_build_root(), 'UBSAN_OPTIONS': 'halt_on_error=1'},
    depends: [virt_trace, agent, daemon, hook, simulator, store_round, replay] + man_pages + (suite in ['lab', 'full'] ? lab_tools : []),
    workdir: meson.current_source_dir(),
    suite: suite,
    # Only one lab fits a small machine at a time.
    is_parallel: suite not in ['lab', 'full'],
    priority: suite == 'cli' ? 2 : 0,
    timeout: 0,
  )
endforeach
