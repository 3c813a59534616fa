#pragma once

#include <emmintrin.h>
#include <glib.h>

/* As g_mutex_locker_new(), for a lock that is held for less time than it takes to sleep. */
static inline GMutexLocker *vt_brief_locker_new(GMutex *lock)
{
    for (int i = 0; i < 2000; i++) {
        if (g_mutex_trylock(lock))
            return lock;
        _mm_pause();
    }
    return g_mutex_locker_new(lock);
}
