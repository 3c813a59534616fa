# The viewer's flame graph library is only on npm. package-lock.json pins it, and what it needs.
html = get_option('html')
node_modules = html.disabled() ? '' : get_option('node_modules')

if node_modules == '' and not html.disabled()
  message('Getting the libraries for HTML reports with npm; -Dhtml=disabled skips this.')
  fetched = run_command(files('libraries'), meson.current_build_dir(), check: false)
  if fetched.returncode() == 0
    node_modules = meson.current_build_dir() / 'node_modules'
  elif html.enabled()
    error('No libraries for HTML reports:', fetched.stderr())
  else
    warning('This build will not write HTML reports:', fetched.stderr())
  endif
  # What meson has read, it watches: so a new pin is fetched.
  import('fs').read('package-lock.json')
endif

# Each script comes after those that it imports.
html_assets = custom_target(
  output: 'assets.c',
  input: files(
    'package-lock.json',
    'page/page.html',
    'page/page.css',
    'page/format.js',
    'page/elements.js',
    'page/colours.js',
    'page/data.js',
    'page/tree.js',
    'page/table.js',
    'page/flame.js',
    'page/strips.js',
    'page/calls.js',
    'page/timeline.js',
    'page/summary.js',
    'page/capture.js',
    'page/comparison.js',
    'page/main.js',
  ),
  command: [find_program('bundle'), '@OUTPUT@', node_modules, '@INPUT@'],
)
