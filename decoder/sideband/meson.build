decoder_sources += files(
  'align.c',
  'kernel-events.c',
  'marks.c',
  'schedule.c',
  'root-owners.c',
  'survey.c',
  'timebase.c',
  'watched.c',
)
