executable('bench-sieve', 'sieve.c', 'target.c', dependencies: support_dep)
executable('libipt-loop', 'libipt-loop.c', dependencies: decoder_dep)
executable('bench-planner', 'planner.c', 'target.c', dependencies: host_dep)
executable('packet-loop', 'packet-loop.c', replay_stream, dependencies: decoder_dep)
