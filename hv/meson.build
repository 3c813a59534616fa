hv_deps = [
  glib,
  json_c,
  dependency('libvirt', include_type: 'system'),
  dependency('libxml-2.0', include_type: 'system'),
  dependency('libtraceevent', include_type: 'system'),
]

hv_sources = files(
  'error.c',
)

hv_dep = declare_dependency(
  link_with: static_library('hv', hv_sources, include_directories: top, dependencies: hv_deps),
  include_directories: top,
  dependencies: hv_deps,
)
