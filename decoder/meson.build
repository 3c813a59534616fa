decoder_deps = [
  glib,
  json_c,
  libelf,
  dependency('libdw', include_type: 'system'),
  dependency('libprotobuf-c', include_type: 'system'),
  dependency('libzstd', include_type: 'system'),
  dependency('sqlite3', include_type: 'system'),
  dependency('zlib', include_type: 'system'),
  cc.find_library('iberty', has_headers: 'libiberty/demangle.h'),
  cc.find_library('ipt', has_headers: 'intel-pt.h'),
  cc.find_library('m'),
  cc.find_library('Zydis', has_headers: 'Zydis/Zydis.h'),
]

decoder_sources = files('error.c', 'file.c', 'text.c')
subdir('analysis')
subdir('capture')
subdir('convert')
subdir('export')
subdir('flow')
subdir('image')
subdir('profile')
subdir('pt')
subdir('sideband')
subdir('sql')
subdir('stack')
subdir('unwind')
subdir('why')

# A source includes NAME.pb-c.h for export/NAME.proto.
protoc_c = generator(
  find_program('protoc-c'),
  output: ['@BASENAME@.pb-c.c', '@BASENAME@.pb-c.h'],
  arguments: ['--proto_path=@CURRENT_SOURCE_DIR@/export', '--c_out=@BUILD_DIR@', '@INPUT@'],
)
decoder_messages = protoc_c.process(
  'export/perfetto.proto',
  'export/pprof.proto',
)

subdir('export/html')

decoder_dep = declare_dependency(
  link_with: static_library(
    'decoder',
    decoder_sources,
    decoder_messages,
    html_assets,
    include_directories: top,
    dependencies: decoder_deps,
  ),
  include_directories: top,
  dependencies: decoder_deps,
)
