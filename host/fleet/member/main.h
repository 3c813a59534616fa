#pragma once

#define VT_ENVOY_NAME "virt-trace-envoy"

/* The daemon's child, which is the fleet's member. It finds its settings on descriptor 3. */
int vt_envoy_main(void);
