#pragma once

/* Which replicas a profile traces, and in what order. */

#include "host/fleet/client/directory.h"

/* Sorts struct vt_replica, the best first: those that can be traced now; then one of each host
 * before a second of any; then those with more budget to spare; then those that have not been
 * traced for longest. Chance settles the rest. */
void vt_sampling_sort(GArray *replicas, GRand *chance);

/* How many go into each round, of so many in all. */
unsigned vt_sampling_round_size(unsigned n_chosen);
