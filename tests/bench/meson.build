executable('bench-sieve', 'sieve.c', dependencies: support_dep)
