decoder_sources += files(
  'disclose.c',
  'findings.c',
  'flow-slices.c',
  'hot-functions.c',
  'overlaps.c',
  'rules.c',
  'sampled-code.c',
  'spin.c',
  'split.c',
  'surroundings.c',
  'tally.c',
  'why.c',
)
