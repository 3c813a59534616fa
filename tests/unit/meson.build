# Each test file is one program: it defines vt_test_suite(), and main.c runs that.
unit_main = declare_dependency(
  link_with: static_library('unit-main', 'main.c', include_directories: top, dependencies: check),
  include_directories: top,
  dependencies: check,
)

subdir('hv')
subdir('agent')
subdir('decoder')
subdir('host')
