replay_stream = files('host.c', 'schedule.c', 'stream.c')

# It is preloaded into any build of the product, so it has no sanitizer of its own.
replay = shared_module(
  'replay',
  'events.c',
  'libc.c',
  'records.c',
  replay_stream,
  include_directories: top,
  dependencies: glib,
  gnu_symbol_visibility: 'hidden',
  override_options: ['b_sanitize=none', 'optimization=2'],
)
