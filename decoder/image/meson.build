decoder_sources += files(
  'debug-files.c',
  'elf.c',
  'image.c',
  'kallsyms-text.c',
  'kallsyms.c',
  'kernel-pages.c',
  'module-kallsyms.c',
  'module.c',
  'paging.c',
  'patches.c',
)
