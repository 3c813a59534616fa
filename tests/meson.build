subdir('unit')
subdir('fuzz')
subdir('fleet')

if not sanitized
  subdir('lab')
  subdir('bench')
endif

# Debian's own Python, which has pytest. Only one lab fits a small machine at a time.
python = find_program('/usr/bin/python3', required: false)
pytest_suites = {'cli': ['cli'], 'service': ['service'], 'fleet': ['fleet']}
if not sanitized
  pytest_suites += {'lab': ['lab', '-m', 'not full'], 'full': ['lab']}
endif

foreach suite, selection : python.found() ? pytest_suites : {}
  report = meson.project_build_root() / 'meson-logs' / 'pytest-' + suite + '.xml'
  test(
    suite,
    python,
    args: ['-B', '-m', 'pytest', '--junit-xml', report, selection],
    env: {'VT_BUILD': meson.project_build_root(), 'UBSAN_OPTIONS': 'halt_on_error=1'},
    depends: [virt_trace, agent, daemon, hook, simulator] + man_pages + (suite in ['lab', 'full'] ? lab_tools : []),
    workdir: meson.current_source_dir(),
    suite: suite,
    # The fleet's tests mostly wait. The others measure, or need both cores.
    is_parallel: suite in ['cli', 'fleet'],
    priority: suite in ['cli', 'fleet'] ? 2 : 0,
    timeout: 0,
  )
endforeach
