/* A kernel with frame pointers, which Debian does not have. It runs for ever, with stacks that
 * test_vmx.py knows. framed-start.S starts it. */

#define SPINS 3000ul

/* It keeps a frame of its own: it is neither inlined, nor cloned, nor left by a tail call. */
#define FRAME static __attribute__((noinline, used))
#define STAY() __asm__ volatile("")

void work(void);
void without_frame(unsigned long spins);
void only_saves_rbp(unsigned long spins);

FRAME void nothing(void)
{
    STAY();
}

/* Its samples fall on each instruction that sets up a frame or takes one down. */
FRAME void brief(void)
{
    nothing();
    STAY();
}

FRAME void spin(void)
{
    for (volatile unsigned long i = 0; i < SPINS; i++)
        continue;
    nothing();
    STAY();
}

FRAME void recurse(int depth)
{
    if (depth > 1)
        recurse(depth - 1);
    else
        spin();
    STAY();
}

FRAME void repeat(void)
{
    for (unsigned long i = 0; i < SPINS; i++)
        brief();
}

FRAME void call_assembly(void)
{
    without_frame(SPINS);
    only_saves_rbp(SPINS);
    STAY();
}

void work(void)
{
    for (;;) {
        recurse(3);
        repeat();
        call_assembly();
    }
}
