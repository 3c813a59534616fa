#pragma once

/* A shared library that is loaded when it is first needed, so that other commands start without
 * it. A list of its functions is a macro: each(one); each(another) */

#include <dlfcn.h>
#include <glib.h>
#include <stdbool.h>

/* Given to the list, it declares the members of a table of pointers to them. */
#define VT_LIBRARY_MEMBER(name) __typeof__ (&(name))(name)

#define VT_LIBRARY_FIND(name) whole = whole && (into->name = dlsym(library, #name))

/* Defines `const char *loader(void)`, which fills the table once. It returns what is wrong, or
 * NULL. */
#define VT_LIBRARY_LOADER(loader, table, soname, list)      \
    static void *loader##_once(G_GNUC_UNUSED void *context) \
    {                                                       \
        void *library = dlopen(soname, RTLD_LAZY);          \
        __typeof__(table) *into = &(table);                 \
        bool whole = library;                               \
                                                            \
        list(VT_LIBRARY_FIND);                              \
        return whole ? NULL : g_strdup(dlerror());          \
    }                                                       \
    static const char *loader(void)                         \
    {                                                       \
        static GOnce once = G_ONCE_INIT;                    \
                                                            \
        return g_once(&once, loader##_once, NULL);          \
    }
