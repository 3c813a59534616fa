# It is preloaded into any build of the product, so it has no sanitizer of its own.
replay = shared_module(
  'replay',
  'events.c',
  'host.c',
  'libc.c',
  'records.c',
  'schedule.c',
  'stream.c',
  include_directories: top,
  dependencies: glib,
  gnu_symbol_visibility: 'hidden',
  override_options: ['b_sanitize=none', 'optimization=2'],
)
