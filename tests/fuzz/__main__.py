import argparse
import itertools
import resource
import signal
import sys
import time
import traceback
from random import Random

from tests.fuzz.targets import TARGETS, recorded

MOST_BYTES, MOST_SECONDS = 2**31, 2


class TooSlow(BaseException):
    pass


def _stop(*_):
    raise TooSlow


def main():
    parser = argparse.ArgumentParser("python -m tests.fuzz")
    parser.add_argument("target", choices=TARGETS)
    parser.add_argument("seconds", type=float)
    parser.add_argument("--seed", type=int, default=0, help="of the first trial")
    args = parser.parse_args()
    recorded()
    resource.setrlimit(resource.RLIMIT_AS, (MOST_BYTES, MOST_BYTES))
    signal.signal(signal.SIGPROF, _stop)
    end, faults = time.monotonic() + args.seconds, set()
    for seed in itertools.count(args.seed):
        signal.setitimer(signal.ITIMER_PROF, MOST_SECONDS)
        try:
            TARGETS[args.target](Random(seed))
        except (Exception, TooSlow) as error:
            frames = traceback.extract_tb(error.__traceback__)
            last = ([one for one in frames if "stepwell" in one.filename] or frames)[-1]
            if (place := f"{last.filename}:{last.lineno}") not in faults:
                faults.add(place)
                print(f"seed {seed}: {place}: {error!r:.200}", flush=True)
        signal.setitimer(signal.ITIMER_PROF, 0)
        if time.monotonic() > end:
            break
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
    print(f"{seed - args.seed + 1:,} trials, {len(faults)} faults, {peak} MB at the peak")
    sys.exit(bool(faults))


main()
