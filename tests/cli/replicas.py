"""The work of a made-up service, for a puppet to do."""

import random

# For each request, in tens of instructions.
USUAL = {"parse": 8, "look_up": 3, "render": 6, "log": 2}


def serve(guest, seed, costs=USUAL, paces={}, requests=160):
    """Each call's cost is drawn from half to one and a half times its usual one."""
    dice = random.Random(seed)
    for _ in range(requests):
        for name, usual in costs.items():
            tens = round(usual * dice.uniform(0.5, 1.5))
            guest.call(name, tens, 10 * tens * paces.get(name, 1))
    return guest
