# In other builds it is only compiled, so that the compiler and the linters see it.
glib_orders = static_library('glib-orders', 'glib.c', dependencies: glib)

if get_option('b_sanitize') == 'thread'
  glib = declare_dependency(link_whole: glib_orders, dependencies: glib)
endif
