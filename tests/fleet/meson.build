simulator = executable('simulator', 'simulator.c', dependencies: host_dep)
