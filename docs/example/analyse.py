"""Total the trades in trades.csv by symbol, and write the totals to out/positions.csv."""

import csv
import platform
from collections import Counter
from pathlib import Path

positions: Counter[str] = Counter()
with open("trades.csv", newline="") as trades:
    for trade in csv.DictReader(trades):
        positions[trade["symbol"]] += int(trade["quantity"]) * (1 if trade["side"] == "buy" else -1)

Path("out").mkdir()
with open("out/positions.csv", "w", newline="") as out:
    csv.writer(out, lineterminator="\n").writerows([("symbol", "position"), *sorted(positions.items())])
print(f"{len(positions)} positions, worked out on kernel {platform.release()}")
