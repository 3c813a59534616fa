#pragma once

/* Takes a time that is proportional to `count`. */
void sampled_spin(unsigned long count);
