"""Take orders through injected faults and kill -9, then check the service's own ledger."""

import argparse
import itertools
import random
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

from stepwell.checkpoint.sqlite import SqliteSaver

from .graph import builder
from .service import Service, serving
from .worker import ITEMS, sample_orders

# The only ledgers that an order may end with, in any order of entries, and its thread's status.
ENDINGS = {
    "shipped": ("completed", "create charge reserve ship"),
    "closed, never charged": ("failed", "create void"),
    "refunded": ("failed", "create charge refund void"),
    "refunded, stock released": ("failed", "create charge reserve release refund void"),
}


def ending(status: str | None, actions: list[str]) -> str:
    for name, (expected, ledger) in ENDINGS.items():
        if status == expected and sorted(actions) == sorted(ledger.split()):
            return name
    return f"WRONG: {status} after {' '.join(actions)}"


def work(service: Service, command: list[str], requests: int | None) -> bool:
    """Run a worker, and kill it at that many requests. Say whether it was killed."""
    seen = itertools.count(1)
    with subprocess.Popen(command, cwd=Path(__file__).parents[2]) as worker:
        # The worst moment: the shop has acted, and the worker has not heard.
        service.before_reply = lambda: worker.kill() if next(seen) == requests else None
    was_killed = requests is not None and next(seen) > requests
    if worker.returncode and not was_killed:
        sys.exit("error: the worker failed")
    return was_killed


def drill(service: Service, count: int, kills: int, database: Path) -> tuple[Counter[str], int]:
    dice = random.Random(service.seed)
    with serving(service) as port:
        command = [
            sys.executable,
            "-m",
            f"{__package__}.worker",
            *map(str, (database, port, count)),
        ]
        lives = [dice.randint(1, max(1, 8 * count // kills)) for _ in range(kills)]
        killed = sum(work(service, command, requests) for requests in [*lives, None])
    with SqliteSaver.from_conn_string(str(database)) as saver:
        graph, ids = builder.compile(saver), (order["order_id"] for order in sample_orders(count))
        return Counter(ending(graph.get_status(one), service.ledger[one]) for one in ids), killed


def main() -> None:
    parser = argparse.ArgumentParser(prog=f"python -m {__package__}", description=__doc__)
    parser.add_argument("--orders", type=int, default=500, help="default: %(default)s")
    parser.add_argument("--kills", type=int, default=25, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=1, help="default: %(default)s")
    args = parser.parse_args()
    service = Service(dict.fromkeys(ITEMS, args.orders // 4), faults=0.2, seed=args.seed)
    with tempfile.TemporaryDirectory() as folder:
        endings, killed = drill(service, args.orders, args.kills, Path(folder, "orders.db"))
    for title, counts in ("Faults", {"kill -9": killed, **service.injected}), ("Orders", endings):
        print(title, *(f"{n:>6}  {name}" for name, n in sorted(counts.items())), sep="\n")
    if endings.keys() - ENDINGS.keys():
        sys.exit("error: the ledger does not balance")
    print("No order was charged twice, and every charge was shipped or refunded.")


if __name__ == "__main__":
    main()
