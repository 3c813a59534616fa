decoder_sources += files(
  'eh-frame.c',
  'frame-pointer.c',
  'kernel-stubs.c',
  'orc-search.c',
  'orc.c',
  'rule.c',
  'unwinder.c',
)
