pages = {
  'virt-trace.1': virt_trace,
  'virt-trace.conf.5': sample_config,
  'virt-trace-agent.8': agent,
  'virt-traced.8': daemon,
}
man_pages = []

foreach page, subject : find_program('scdoc', required: get_option('man')).found() ? pages : {}
  man_pages += custom_target(
    output: page,
    input: page + '.scd',
    command: [find_program('compose'), '@INPUT@', '@OUTPUT@', subject],
    install: true,
    install_dir: get_option('mandir') / 'man' + page.split('.')[-1],
  )
endforeach
