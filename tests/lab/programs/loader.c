/* loader ROUNDS LIBRARY...: in each round, loads each library, calls it and unloads it. It prints
 * where each lay, and with $STAY then closes its output and sleeps. */

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

int main(int argc, char **argv)
{
    for (long round = argc > 1 ? strtol(argv[1], NULL, 10) : 0; round > 0; round--) {
        for (int i = 2; i < argc; i++) {
            void *library = dlopen(argv[i], RTLD_NOW);
            unsigned (*run)(unsigned) = library ? dlsym(library, "plugin_run") : NULL;
            Dl_info found;

            if (!run || !dladdr(run, &found))
                return 1;
            printf("%p\n", found.dli_fbase);
            run(round);
            dlclose(library);
        }
    }
    if (getenv("STAY") && !fclose(stdout))
        pause();
    return 0;
}
