# libvirt looks for hooks in /etc, whatever our prefix.
hook = executable(
  'virt-trace',
  'main.c',
  include_directories: top,
  install: true,
  install_dir: '/etc/libvirt/hooks/qemu.d',
)
